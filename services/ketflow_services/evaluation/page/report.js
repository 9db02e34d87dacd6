// Draws the report's charts, and keeps them zoomed to the same rows.

const data = JSON.parse(document.getElementById("charts").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const CONFIG = { responsive: true, displayModeBar: false, doubleClick: "reset" };
const CROWDED = 30;

function line(key, name, x, y, width = 1.5) {
  const mode = x.length < 40 ? "lines+markers" : "lines";
  return { name, x, y, mode, line: { color: colour(key), width }, marker: { size: 4 }, hovertemplate: "%{y:.3f}" };
}

// Many alarms would hide the curves, so they shrink to ticks along the top.
const alarms = {
  x: data.alarms.flatMap((row) => [row, row, null]),
  y: data.alarms.flatMap(() => [data.alarms.length > CROWDED ? 0.95 : 0, 1, null]),
  yaxis: "y2", mode: "lines", hoverinfo: "skip", showlegend: false, opacity: 0.55,
  line: { color: colour("alarm"), width: 1 },
};

function draw(id, traces, yaxis, shapes = []) {
  const chart = document.getElementById(id);
  if (!chart) return;
  const grid = { gridcolor: colour("line"), zeroline: false };
  const range = chart.layout?.xaxis.range ?? [0, data.rows];
  const isNew = !chart.layout;
  Plotly.react(chart, [...traces, alarms], {
    margin: { l: 44, r: 12, t: 30, b: 38 },
    font: { family: "system-ui, sans-serif", size: 12, color: colour("quiet") },
    hovermode: "x unified",
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { ...grid, range, tickformat: ",d", hoverformat: ",d", title: { text: "row", standoff: 4 } },
    yaxis: { ...grid, fixedrange: true, ...yaxis },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes,
  }, CONFIG);
  if (isNew) chart.on("plotly_relayout", () => follow(chart));
}

function follow(leader) {
  const range = leader.layout.xaxis.range;
  for (const chart of document.querySelectorAll(".chart")) {
    if (String(chart.layout.xaxis.range) !== String(range)) {
      Plotly.relayout(chart, { "xaxis.range": [...range] });
    }
  }
}

function drawRolling(score) {
  const traces = data.models.filter((model) => model[score]).map((model, at) => ({
    ...line(model.key, model.title, model.row, model[score], at ? 1.3 : 2.4),
    legendrank: at,
  }));
  draw("rolling", traces.reverse(), score === "log_loss" ? { rangemode: "tozero" } : {});
}

// A statistic can pass its threshold many times over, so it is drawn no higher than `ceiling`.
function signalLine({ key, title, points }, field, ceiling = Infinity) {
  const values = points.map((point) => point[field]);
  return {
    ...line(key, title, points.map(([row]) => row), values.map((value) => Math.min(value, ceiling))),
    customdata: values,
    hovertemplate: "%{customdata:.3f}",
  };
}

drawRolling("accuracy");
document.getElementById("score").addEventListener("change", (event) => drawRolling(event.target.value));
draw("sse", data.signals.filter(({ key }) => key !== "loss").map((signal) => signalLine(signal, 1)), {});
draw("page-hinkley", data.signals.map((signal) => signalLine(signal, 2, 2)), {
  range: [-0.06, 2.08], tickvals: [0, 1, 2], ticktext: ["0", "1", "2+"],
}, [{
  type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1,
  line: { color: colour("alarm"), width: 1, dash: "dash" },
  label: { text: "threshold", textposition: "start", font: { color: colour("alarm"), size: 11 } },
}]);
