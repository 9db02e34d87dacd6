// The four charts. Plotly reads markup in its labels, so no user's text is ever passed to it.

import { SIGNALS, byId } from "./text.js";

// Evidence can pass the threshold many times over. Cutting it off keeps the approach readable.
const DRIFT_CEILING = 1.3;
const RATE_SECONDS = 3;

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const date = (time) => new Date(time * 1000);

/** Events per second at each point, over the few seconds before it. */
export function rates({ time, events }) {
  let from = 0;
  return time.map((now, i) => {
    while (from + 1 < i && now - time[from + 1] >= RATE_SECONDS) from += 1;
    return i ? (events[i] - events[from]) / (now - time[from]) : null;
  });
}

export function drawCharts({ now, series, alarms, retrains }) {
  const x = series.time.map(date);
  const start = Math.min(series.time[0] ?? now, now - 10);
  const line = (name, y, tone, style) => ({
    name, x, y, mode: "lines", line: { color: colour(tone), width: 2 }, ...style,
  });
  const area = (name, y, tone) =>
    line(name, y, tone, { fill: "tozeroy", fillcolor: `${colour(tone)}22` });
  const rule = (place, style) => ({
    type: "line", ...place, line: { color: colour("bad"), width: 1.5, ...style },
  });
  const alarmRules = alarms.map(({ time }) =>
    rule({ x0: date(time), x1: date(time), yref: "paper", y0: 0, y1: 1 }));
  const retrainMarks = retrains.map((time) => ({
    type: "path", path: "M-6,0L6,0L0,10Z", xsizemode: "pixel", ysizemode: "pixel",
    xanchor: date(time), yref: "paper", yanchor: 0, fillcolor: colour("good"), line: { width: 0 },
  }));
  const plot = (id, traces, yaxis, shapes = []) => draw(id, traces, [start, now], yaxis, shapes);

  plot(
    "accuracy",
    [line("no-change", series.baseline, "baseline"), line("model", series.accuracy, "first")],
    { tickformat: ".0%", hoverformat: ".1%" },
    [...alarmRules, ...retrainMarks],
  );
  plot(
    "drift",
    Object.entries(SIGNALS).map(([signal, name], i) => {
      const shares = series[signal];
      const shown = shares.map((share) => share && Math.min(share, DRIFT_CEILING));
      const hover = { customdata: shares, hovertemplate: "%{customdata:.0%}" };
      return line(name.toLowerCase(), shown, ["first", "second", "third"][i], hover);
    }),
    { range: [-0.03, DRIFT_CEILING + 0.03], tickvals: [0, 0.5, 1], ticktext: ["0", "50%", "alarm"] },
    [...alarmRules, rule({ xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1 }, { dash: "dot", width: 1 })],
  );
  const counts = (y) => ({
    range: [0, 1.15 * Math.max(4, ...y)], tickformat: "~s", hoverformat: ",.0f", nticks: 4,
  });
  const speeds = series.events.at(-1) ? rates(series) : [];
  plot("throughput", [area("events per second", speeds, "first")], counts(speeds));
  plot("lag", [area("records", series.lag, "warn")], counts(series.lag));
}

function draw(id, traces, range, yaxis, shapes) {
  const target = byId(id);
  const filled = traces.filter(({ y }) => y.some((value) => value != null));
  if (!filled.length) {
    Plotly.purge(target);
    target.replaceChildren();
    return;
  }
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true };
  const layout = {
    margin: { l: 44, r: 6, t: 6, b: 22 },
    font: { family: "system-ui, sans-serif", size: 11, color: colour("quiet") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    dragmode: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line") },
    xaxis: {
      ...axis, type: "date", range: range.map(date), showgrid: false, hoverformat: "%H:%M:%S",
      tickformat: range[1] - range[0] > 900 ? "%H:%M" : "%H:%M:%S", tickangle: 0,
      nticks: Math.round(target.clientWidth / 110) + 1,
    },
    yaxis: { ...axis, ticklabelstandoff: 4, ...yaxis },
    shapes,
  };
  Plotly.react(target, filled, layout, { displayModeBar: false, responsive: true });
}
