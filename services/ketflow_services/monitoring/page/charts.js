// The charts.

import { area, band, colour, draw, level, line, shareAxis } from "./plot.js";
import { SIGNALS, byId } from "./text.js";

// Evidence can pass the threshold many times over. Cutting it off keeps the approach readable.
const DRIFT_CEILING = 1.3;
const RATE_SECONDS = 3;

const date = (time) => new Date(time * 1000);

/** Events per second at each point, over the few seconds before it. */
export function rates({ time, events }) {
  let from = 0;
  return time.map((now, i) => {
    while (from + 1 < i && now - time[from + 1] >= RATE_SECONDS) from += 1;
    return i ? (events[i] - events[from]) / (now - time[from]) : null;
  });
}

export function drawCharts({ now, series, alarm_times, retrains, judgement, calibration }) {
  const x = series.time.map(date);
  const start = Math.min(series.time[0] ?? now, now - 10);
  const isShown = (time) => time >= start;
  const healthy = judgement?.healthy;
  const marked = { alarms: alarm_times.filter(isShown).map(date) };
  const retrainMarks = retrains.filter(isShown).map((time) => ({
    type: "path", path: "M-6,0L6,0L0,10Z", xsizemode: "pixel", ysizemode: "pixel",
    xanchor: date(time), yref: "paper", yanchor: 0, fillcolor: colour("good"), line: { width: 0 },
  }));
  const plot = (id, traces, yaxis, layout) =>
    draw(byId(id), traces, { xaxis: timeAxis(byId(id), start, now), yaxis, ...layout });

  plot(
    "accuracy",
    [line("no-change", x, series.baseline, "baseline"), line("model", x, series.accuracy, "first")],
    shareAxis([...series.baseline, ...series.accuracy, healthy]),
    { ...marked, shapes: [...retrainMarks, ...(healthy ? [level(healthy, "good")] : [])] },
  );
  plot(
    "drift",
    Object.entries(SIGNALS).map(([signal, name], i) => {
      const shares = series[signal];
      const shown = shares.map((share) => share && Math.min(share, DRIFT_CEILING));
      const hover = { customdata: shares, hovertemplate: "%{customdata:.0%}" };
      return line(name.toLowerCase(), x, shown, ["first", "second", "third"][i], hover);
    }),
    { range: [-0.03, DRIFT_CEILING + 0.03], tickvals: [0, 0.5, 1], ticktext: ["0", "50%", "alarm"] },
    { ...marked, shapes: [level(1, "bad")] },
  );
  const counts = (y) => ({
    range: [0, 1.15 * Math.max(4, ...y)], tickformat: "~s", hoverformat: ",.0f", nticks: 4,
  });
  const speeds = series.events.at(-1) ? rates(series) : [];
  plot("throughput", [area("events per second", x, speeds, "first")], counts(speeds));
  plot("lag", [area("records", x, series.lag, "warn")], counts(series.lag));
  drawCalibration(calibration);
}

/** A rare class's probabilities are all small, so the axes end where its points do. */
function drawCalibration(points) {
  const x = points.map((point) => point.mean_probability);
  const rates = (part) => points.map((point) => point.rate[part]);
  const end = Math.min(1, 1.05 * Math.max(0, ...x, ...rates("high")));
  const axis = { range: [-0.02 * end, 1.02 * end], tickformat: ".2~%", hoverformat: ".2%", nticks: 5 };
  const perfect = { hoverinfo: "skip", line: { width: 1, dash: "dot" } };
  const traces = [
    line("calibrated", [0, end], [0, end], "baseline", perfect),
    band(x, rates("low"), rates("high"), "first"),
    line("share that had the class", x, rates("value"), "first", { mode: "lines+markers" }),
  ];
  draw(byId("calibration"), points.length ? traces : [], { xaxis: axis, yaxis: axis });
}

function timeAxis(target, start, end) {
  return {
    type: "date", range: [date(start), date(end)], showgrid: false, hoverformat: "%-d %b %H:%M:%S",
    tickformat: end - start > 3600 ? "%-d %b %H:%M" : end - start > 900 ? "%H:%M" : "%H:%M:%S", tickangle: 0,
    nticks: Math.round(target.clientWidth / 110) + 1,
  };
}
