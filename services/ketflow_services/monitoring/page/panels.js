// Fills the page's tiles, lists and table.

import { rates } from "./charts.js";
import { drawCircuit } from "./circuit.js";
import {
  SIGNALS, byId, clock, compact, count, decimal, duration, element, listed, named, percent, plural, quoted, share, show, toned,
} from "./text.js";
import { VERDICTS } from "./verdict.js";

const MOVERS = 5;

// What an empty panel says, first for those that any working instance fills.
const EMPTY = {
  "dead-letters": "No record has been refused since this instance started.",
  throughput: "No event has been accepted yet.",
  lag: "No topic is being read.",
  circuit: "There is no model yet.",
};
const EMPTY_ON_LEARNER = {
  "by-class": "Labels of two classes have yet to be scored.",
  accuracy: "Labels of two classes have yet to be scored.",
  calibration: "Labels of two classes have yet to be scored.",
  drift: "No block has been tested yet.",
  alarms: "No alarm has been raised.",
  movers: "No feature has moved.",
  classes: "Nothing has been predicted yet.",
};

/** Why this instance cannot know of labels or drift, if so. */
function elsewhere({ role, state, model }) {
  if (role === "scorer") return "see the learner";
  if (state === "standby") return "see the active instance";
  return model ? null : "not working yet";
}

function showEmptyTexts(live) {
  const why = elsewhere(live);
  const unknown = why && `Not known here: ${why}.`;
  const texts = { ...EMPTY_ON_LEARNER };
  if (!live.is_watching) texts.alarms = texts.movers = texts.drift;
  for (const [id, text] of Object.entries(texts)) byId(id).dataset.empty = unknown ?? text;
  for (const [id, text] of Object.entries(EMPTY)) {
    byId(id).dataset.empty = live.model ? text : `Not known here: ${elsewhere({ ...live, role: "" })}.`;
  }
}

const range = ({ low, high }, format) => `${format(low).slice(0, -1)}–${format(high)}`;

function showFigures(live) {
  const { scores, accuracy, model, series, events, lag, pending_labels } = live;
  const figure = (name, value, ...notes) =>
    element("div", { className: "card" }, element("dt", {}, name),
      element("dd", {}, value, ...notes.filter(Boolean).map((note) => element("small", {}, note))));
  const scored = (note) => (scores.n ? note : elsewhere(live) ?? "needs labels");
  show(
    "figures",
    figure("Accuracy", percent(scores.accuracy), accuracy && range(accuracy, percent), scored(`no-change: ${percent(scores.baseline_accuracy)}`)),
    figure("Macro-F1", percent(scores.macro_f1), scored(`no-change: ${percent(scores.baseline_macro_f1)}`)),
    figure("Log loss", decimal(scores.log_loss), scored(`last ${plural(scores.n, "label")}`)),
    figure("Events per second", count(rates(series).at(-1)), `${compact(events)} since the start`),
    figure("Lag", count(lag), !elsewhere(live) && `${compact(pending_labels)} await a label`),
    figure("Model version", count(model?.version),
      model ? `${model.frozen ? "frozen, " : ""}${duration(model.age)} old` : "no model here"),
  );
}

function showByClass({ classes, n_classes }) {
  const cell = (estimate, format = percent) =>
    element("td", {}, format(estimate?.value), element("small", {}, estimate ? range(estimate, format) : ""));
  const heads = ["Class, labels", "Precision", "Recall", "Average precision", "Share of labels", "Mean probability"];
  const names = classes.map(({ name }) => name);
  const rows = classes.map((each) => element("tr", {},
    element("th", { scope: "row" }, named(each.name, names), each.is_positive ? " (flagged)" : "",
      element("small", {}, `${count(each.n_own)} of ${count(each.n_labels)}`)),
    cell(each.precision), cell(each.recall), cell(each.average_precision), cell(each.rate, share),
    element("td", {}, share(each.mean_probability))));
  const table = element("table", {},
    element("thead", {}, element("tr", {}, ...heads.map((head) => element("th", { scope: "col" }, head)))),
    element("tbody", {}, ...rows));
  const more = n_classes > rows.length ? `and ${n_classes - rows.length} more, which are in the metrics` : "";
  show("by-class", ...(rows.length ? [table, element("small", {}, more)] : []));
  show("calibration-of", ...(rows.length ? ["of “", named(names[0]), "”: share by probability"] : []));
}

function showBars(id, pairs, full, nMore, toneOf = () => undefined) {
  const names = pairs.map(([name]) => name);
  const bars = pairs.map(([name, value]) => {
    const fill = toned(element("div", { className: "fill" }), toneOf(name));
    fill.style.width = `${Math.min(100, (100 * value) / full)}%`;
    const amount = value < 10 ? share(value) : `${compact(value)}×`;
    return element("li", { className: name.length > 18 ? "long" : "" }, named(name, names), element("div", { className: "track" }, fill), element("small", {}, amount));
  });
  show(id, ...bars, ...(nMore > 0 ? [element("li", { className: "more" }, `and ${count(nMore)} more`)] : []));
}

function showMovers({ alarms: [last], movers }) {
  // An alarm resets the evidence, so the latest block would hide what set it off.
  const pairs = (last?.movers ?? movers).filter(([, value]) => value >= 0.005);
  show("movers-when", pairs.length ? `vs. threshold, ${last ? "at the last alarm" : "now"}` : "");
  const full = Math.max(1, ...pairs.map(([, value]) => value));
  showBars("movers", pairs.slice(0, MOVERS), full, pairs.length - MOVERS, (name) => (last?.features.includes(name) ? "bad" : undefined));
}

function showLogs({ alarms, judgement, n_alarms, dead_letters, refusals }) {
  const entry = (time, aside, ...details) =>
    element("li", {}, element("time", {}, clock(time)), aside, element("p", {}, ...details));
  const title = (text) => element("b", {}, text.replaceAll("_", " "));
  show("alarm-count", n_alarms > alarms.length ? `the latest ${alarms.length} of ${count(n_alarms)}` : n_alarms ? `${count(n_alarms)} in all` : "");
  show("alarms", ...alarms.map(({ time, signal, features, outcome }, i) => {
    const found = i ? outcome : judgement;
    const verdict = found && found.reason !== "no_level" ? found.verdict : "unknown";
    const isFinal = outcome || found?.verdict === "held";
    const { tone, words } = isFinal && verdict === "unknown" ? { words: "not known" } : VERDICTS[verdict];
    const pill = toned(element("span", { className: "pill" }, words), tone);
    return entry(time, pill, title(SIGNALS[signal]), features.length ? ": " : "", ...listed(features));
  }));
  show("refusals", refusals.map(([reason, n]) => `${reason.replaceAll("_", " ")}: ${count(n)}`).join(" · "));
  show("dead-letters", ...dead_letters.toReversed().map(({ time, reason, detail }) =>
    entry(time, "", title(reason), ": ", quoted(detail))));
}

function showCircuit({ model, circuits, shots }) {
  const facts = model && [
    plural(model.circuit.n_qubits, "qubit"),
    plural(model.circuit.n_gates, "gate"),
    ...(model.circuit.gates.length < model.circuit.n_gates ? [`the first ${model.circuit.gates.length} drawn`] : []),
    `${model.backend} backend`,
    `${compact(circuits)} runs`,
    ...(shots ? [`${compact(shots)} shots`] : []),
  ];
  show("circuit-facts", facts?.join(" · ") ?? "");
  show("circuit", ...(model ? [drawCircuit(model.circuit)] : []));
}

export function showPanels(live) {
  showEmptyTexts(live);
  showFigures(live);
  showByClass(live);
  showMovers(live);
  showBars("classes", live.predicted_mix, 1, live.n_predicted_classes - live.predicted_mix.length);
  showLogs(live);
  showCircuit(live);
}
