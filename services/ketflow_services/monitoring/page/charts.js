// The four charts.

import { area, colour, draw, level, line, shareAxis } from "./plot.js";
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

export function drawCharts({ now, series, alarms, retrains }) {
  const x = series.time.map(date);
  const start = Math.min(series.time[0] ?? now, now - 10);
  const marked = { alarms: alarms.map(({ time }) => date(time)) };
  const retrainMarks = retrains.map((time) => ({
    type: "path", path: "M-6,0L6,0L0,10Z", xsizemode: "pixel", ysizemode: "pixel",
    xanchor: date(time), yref: "paper", yanchor: 0, fillcolor: colour("good"), line: { width: 0 },
  }));
  const plot = (id, traces, yaxis, layout) =>
    draw(byId(id), traces, { xaxis: timeAxis(byId(id), start, now), yaxis, ...layout });

  plot(
    "accuracy",
    [line("no-change", x, series.baseline, "baseline"), line("model", x, series.accuracy, "first")],
    shareAxis([...series.baseline, ...series.accuracy]),
    { ...marked, shapes: retrainMarks },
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
}

function timeAxis(target, start, end) {
  return {
    type: "date", range: [date(start), date(end)], showgrid: false, hoverformat: "%H:%M:%S",
    tickformat: end - start > 900 ? "%H:%M" : "%H:%M:%S", tickangle: 0,
    nticks: Math.round(target.clientWidth / 110) + 1,
  };
}
