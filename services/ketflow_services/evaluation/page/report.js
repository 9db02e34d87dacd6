// Draws the report's charts from its controls. Those along the stream zoom together.

import { band, colour, draw, level, line, onRestyle, shareAxis } from "./plot.js";

const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const checked = (name) => all(`input[name="${name}"]:checked`).map(({ value }) => value);
const data = JSON.parse(byId("charts").textContent);

// A statistic can pass its threshold many times over, so it is drawn no higher than this.
const DRIFT_CEILING = 2;
// Calibration is drawn in log-odds, where a rare class has room, and no further out than this.
const LEAST_SHARE = 1e-5;
const CALIBRATION_TICKS = [1e-4, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999];

let shownRows = [0, data.rows];
let chosenAlarm = null;

const named = (key, x, y, style = {}) => line(data.titles[key], x, y, data.tones[key], {
  mode: x.length < 15 ? "lines+markers" : "lines", marker: { size: 5 }, ...style,
  line: { width: key === "ketflow" ? 2.4 : 1.4, ...style.line },
});

/** ketflow comes last, and so is drawn on top. */
const ticked = (group) => checked(group).toReversed();
const titled = (text) => ({ title: { text, standoff: 4 } });

function drawAlongRows(id, traces, yaxis, shapes = []) {
  const chart = byId(id);
  if (!chart) return;
  const isNew = !chart.layout;
  const chosen = chosenAlarm === null ? [] : [{
    type: "line", name: "chosen", x0: data.alarms[chosenAlarm], x1: data.alarms[chosenAlarm],
    yref: "paper", y0: 0, y1: 1, line: { color: colour("bad"), width: 3 },
  }];
  draw(chart, traces, {
    alarms: data.alarms, shapes: [...shapes, ...chosen], dragmode: "zoom", yaxis,
    xaxis: { ...titled("row"), range: [...shownRows], tickformat: "~s", hoverformat: ",d" },
  });
  if (!isNew || !chart.layout) return;
  chart.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.startsWith("xaxis"))) return;
    shownRows = [...chart.layout.xaxis.range];
    drawStream();
  });
  chart.on("plotly_doubleclick", () => {
    shownRows = [0, data.rows];
    setTimeout(drawStream);
  });
  chart.on("plotly_click", ({ points }) => {
    const mark = points.find((point) => point.data.uid === "alarms");
    if (mark) chooseAlarm(mark.pointIndex, all("#alarms button")[mark.pointIndex]);
  });
}

function drawRolling() {
  const [score] = checked("score");
  for (const note of all("#along [data-score]")) note.hidden = note.dataset.score !== score;
  const { rows, models } = data.rolling[score];
  const keys = ticked("rolling-models").filter((key) => key in models);
  const ours = keys.includes("ketflow") && models.ketflow;
  const traces = [
    ...(ours.lows ? [band(rows, ours.lows, ours.highs, data.tones.ketflow)] : []),
    ...keys.map((key) => named(key, rows, models[key].values)),
  ];
  const yaxis = score === "log_loss" ? { rangemode: "tozero" } : shareAxis(traces.flatMap(({ y }) => y));
  drawAlongRows("rolling", traces, { ...yaxis, tickformat: ".3~f", hoverformat: ".3f" });
}

function drawStream() {
  drawRolling();
  const signals = Object.entries(data.signals);
  const signalLine = (field, ceiling) => ([key, points]) =>
    named(key, points.map(([row]) => row), points.map((point) => Math.min(point[field], ceiling)), {
      customdata: points.map((point) => point[field]), hovertemplate: "%{customdata:.3f}",
    });
  drawAlongRows("sse", signals.filter(([key]) => key !== "loss").map(signalLine(1, Infinity)), {});
  drawAlongRows("page-hinkley", signals.map(signalLine(2, DRIFT_CEILING)), {
    range: [-0.06, DRIFT_CEILING + 0.08], tickvals: [0, 1, DRIFT_CEILING], ticktext: ["0", "alarm", "2+"],
  }, [level(1, "bad")]);
}

function drawPrecisionRecall(models) {
  const traces = models.flatMap(([key, { thresholds, precisions, recalls, decision }]) => [
    // As in average precision, each gain in recall is at the precision that it ends on.
    named(key, [0, ...recalls], [precisions[0], ...precisions], {
      mode: "lines", line: { shape: "vh" }, customdata: [thresholds[0], ...thresholds],
      hovertemplate: "from probability %{customdata:.3~r}<br>precision %{y:.3f}, recall %{x:.3f}",
    }),
    named(key, [decision?.[0]], [decision?.[1]], {
      mode: "markers", marker: { size: 10, line: { color: colour("card"), width: 1.5 } }, cliponaxis: false,
      hovertemplate: "as predicted<br>precision %{y:.3f}, recall %{x:.3f}",
    }),
  ]);
  const axis = (text) => ({ ...titled(text), range: [-0.02, 1.02], dtick: 0.2 });
  draw(byId("precision-recall"), traces, { hovermode: "closest", xaxis: axis("recall"), yaxis: axis("precision") });
}

const logOdds = (share) => Math.log10(share / (1 - share));

function drawCalibration(models) {
  // Shares of 0 and 1 have no log-odds. They are drawn at the edge, as open marks.
  const isInside = (share) => Math.min(share, 1 - share) >= LEAST_SHARE;
  const places = models.flatMap(([, { calibration }]) => calibration.flatMap((point) => point.slice(0, 2)))
    .filter(isInside).map(logOdds);
  const [from, to] = [Math.min(-1, ...places) - 0.4, Math.max(0, ...places) + 0.4];
  const place = (share) => Math.min(Math.max(logOdds(share), from), to);
  const traces = models.map(([key, { calibration }]) => {
    const [x, y, low, high] = [0, 1, 2, 3].map((field) => calibration.map((point) => place(point[field])));
    const symbol = calibration.map((point) => (point.slice(0, 2).every(isInside) ? "circle" : "circle-open"));
    return named(key, x, y, {
      mode: "markers", marker: { size: 7, symbol, opacity: 1 }, cliponaxis: false, customdata: calibration,
      error_y: {
        array: high.map((end, at) => end - y[at]), arrayminus: low.map((end, at) => y[at] - end),
        color: `${colour(data.tones[key])}80`, thickness: 1.2, width: 0,
      },
      hovertemplate: "mean probability %{customdata[0]:.3~p}<br>rate %{customdata[1]:.3~p} "
        + "(%{customdata[2]:.3~p} to %{customdata[3]:.3~p})",
    });
  });
  const isCrowded = byId("calibration").clientWidth / (to - from) < 60;
  const ticks = CALIBRATION_TICKS.filter((_, at) => !(isCrowded && at % 2));
  const axis = (text) => ({
    ...titled(text), range: [from, to], tickangle: 0, tickvals: ticks.map(logOdds),
    ticktext: ticks.map((share) => `${Number((100 * share).toFixed(2))}%`),
  });
  const diagonal = {
    type: "line", layer: "below", x0: from, y0: from, x1: to, y1: to,
    line: { color: colour("quiet"), width: 1, dash: "dot" },
  };
  draw(byId("calibration"), traces, {
    hovermode: "closest", shapes: [diagonal], xaxis: axis("mean probability"), yaxis: axis("rate"),
  });
}

function drawClass() {
  const chosen = Number(byId("class").value);
  all(".class-scores").forEach((table, at) => { table.hidden = at !== chosen; });
  const models = ticked("class-models").map((key) => [key, data.classes[chosen][key]]);
  drawPrecisionRecall(models);
  drawCalibration(models);
}

/** Marks the alarm in the table and on the charts, and goes to `target`. */
function chooseAlarm(index, target) {
  chosenAlarm = index;
  all("#alarms tbody tr").forEach((row, at) => { row.ariaCurrent = at === index ? "true" : null; });
  if (data.alarms[index] < shownRows[0] || data.alarms[index] > shownRows[1]) shownRows = [0, data.rows];
  drawStream();
  target.scrollIntoView({ block: "center" });
  target.focus({ preventScroll: true });
}

function drawAll() {
  drawClass();
  drawStream();
}

for (const button of all("#alarms button")) {
  button.addEventListener("click", () => chooseAlarm(Number(button.value), byId("page-hinkley")));
}
for (const button of all("#all-classes button")) {
  button.addEventListener("click", () => {
    byId("class").value = button.value;
    drawClass();
    byId("by-class").scrollIntoView();
  });
}
byId("by-class").addEventListener("change", drawClass);
byId("along").addEventListener("change", drawRolling);
onRestyle(drawAll);
// After Back, a browser puts the controls as they were left, late and with no change event.
addEventListener("pageshow", () => setTimeout(drawAll));
