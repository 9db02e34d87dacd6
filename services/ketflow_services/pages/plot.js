// The one way in which a page reaches Plotly. A `tone` names a colour of base.css.

// Past this many, alarms keep their marks along the top and lose their lines.
const FEW_ALARMS = 8;
const ENTITIES = { "&": "&amp;", "<": "&lt;", ">": "&gt;" };

export const colour = (tone) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${tone}`).trim();

/** Plotly reads markup in names, labels and hover text. A user's words go through this first. */
export const plain = (text) => String(text).replace(/[&<>]/g, (sign) => ENTITIES[sign]);

/** `style` holds further attributes of the trace. */
export const line = (name, x, y, tone, style = {}) => ({
  name: plain(name), x, y, mode: "lines", ...style,
  line: { color: colour(tone), width: 2, ...style.line },
});

export const area = (name, x, y, tone) =>
  line(name, x, y, tone, { fill: "tozeroy", fillcolor: `${colour(tone)}22` });

/** Shades an interval, with gaps where it is null. */
export function band(x, low, high, tone) {
  const runs = [[]];
  x.forEach((_, at) => (low[at] == null ? runs.push([]) : runs.at(-1).push(at)));
  const outline = (out, back) => runs.filter((run) => run.length).flatMap((run) =>
    [...run.map((at) => out[at]), ...run.toReversed().map((at) => back[at]), null]);
  return {
    x: outline(x, x), y: outline(low, high), mode: "none", hoverinfo: "skip",
    fill: "toself", fillcolor: `${colour(tone)}22`,
  };
}

/** A shape across the chart at the height `y`. */
export const level = (y, tone) => ({
  type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y,
  line: { color: colour(tone), width: 1, dash: "dot" },
});

/** An axis for shares: it fits the values, and never runs past 0% or 100%. */
export function shareAxis(values) {
  const known = values.filter((value) => value != null);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  const pad = Math.max(0.05 * (high - low), 0.01);
  const [from, to] = [Math.max(0, low - pad), Math.min(1, high + pad)];
  const edge = 0.02 * (to - from); // so that a line at either end is drawn whole
  return { range: [from - edge, to + edge], tickformat: ".1~%", hoverformat: ".1%" };
}

/**
 * Draws or updates a chart; one with no values is emptied. `layout` is Plotly's, over the common
 * one, and may also hold `alarms`: the x of each. A click on a mark reports its index there.
 */
export function draw(target, traces, { alarms = [], xaxis, yaxis, shapes = [], ...layout } = {}) {
  const filled = traces.filter(({ y }) => y.some((value) => value != null));
  if (!filled.length) {
    Plotly.purge(target);
    target.replaceChildren();
    return;
  }
  const marks = {
    uid: "alarms", x: alarms, y: alarms.map(() => 1), yaxis: "y2", mode: "markers", cliponaxis: false,
    marker: { symbol: "triangle-down", size: 10, color: colour("bad") }, hovertemplate: "alarm<extra></extra>",
  };
  const rules = (alarms.length > FEW_ALARMS ? [] : alarms).map((x) => ({
    type: "line", layer: "below", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, opacity: 0.6,
    line: { color: colour("bad"), width: 1 },
  }));
  // On a touch screen, a swipe over a chart must scroll the page.
  const zooms = layout.dragmode && !matchMedia("(any-pointer: coarse)").matches;
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true };
  Plotly.react(target, alarms.length ? [...filled, marks] : filled, {
    margin: { l: 44, r: 8, t: 8, b: 22 },
    font: { family: "system-ui, sans-serif", size: 11, color: colour("quiet") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
    // Plotly's own sizing follows the window alone, and so cuts a chart off on paper.
    width: target.clientWidth,
    height: target.clientHeight,
    ...layout,
    dragmode: zooms ? layout.dragmode : false,
    xaxis: { ...axis, fixedrange: !zooms, ...xaxis },
    yaxis: { ...axis, ticklabelstandoff: 4, ...yaxis },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: [...rules, ...shapes],
  }, { displayModeBar: false, doubleClick: "reset", showTips: false });
}

/** Plotly takes colours and sizes as values, so a new theme, window size or printout needs a redraw. */
export function onRestyle(redraw) {
  addEventListener("resize", redraw);
  for (const query of ["(prefers-color-scheme: dark)", "print"]) {
    matchMedia(query).addEventListener("change", redraw);
  }
}
