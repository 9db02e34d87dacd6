// Polls the service once a second and fills the page.

import { drawCharts, rates } from "./charts.js";
import { drawCircuit } from "./circuit.js";
import {
  SIGNALS, byId, clock, compact, count, decimal, duration, element, listed, percent, plural, quoted, show,
} from "./text.js";
import { OUTCOMES, STATES, judge } from "./verdict.js";

const POLL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 5000;

function toned(node, tone) {
  node.dataset.tone = tone ?? "";
  return node;
}

function showVerdict(state, stateTone, [tone, headline, ...explanation]) {
  toned(byId("state"), stateTone);
  show("state", state.replaceAll("_", " "));
  toned(byId("verdict"), tone);
  show("headline", headline);
  show("explanation", ...explanation);
  document.title = `${headline} · ketflow`;
}

function showFigures({ scores, model, series, events, lag, pending_labels }) {
  const figure = (name, value, note) =>
    element("div", { className: "card" },
      element("dt", {}, name), element("dd", {}, value, element("small", {}, note)));
  const beside = (baseline) => (baseline == null ? "needs labels" : `no-change: ${percent(baseline)}`);
  show(
    "figures",
    figure("Accuracy", percent(scores.accuracy), beside(scores.baseline_accuracy)),
    figure("Macro-F1", percent(scores.macro_f1), beside(scores.baseline_macro_f1)),
    figure("Log loss", decimal(scores.log_loss), scores.n ? `last ${plural(scores.n, "label")}` : "needs labels"),
    figure("Events per second", count(rates(series).at(-1)), `${compact(events)} in all`),
    figure("Lag", count(lag), `${compact(pending_labels)} await a label`),
    figure("Model version", count(model?.version),
      model ? `${model.frozen ? "frozen, " : ""}${duration(model.age)} old` : "no model yet"),
  );
}

function showBars(id, pairs, full, toneOf = () => undefined) {
  show(id, ...pairs.map(([name, share]) => {
    const fill = toned(element("div", { className: "fill" }), toneOf(name));
    fill.style.width = `${Math.min(100, (100 * share) / full)}%`;
    const amount = share < 10 ? `${count(100 * share)}%` : `${compact(share)}×`;
    return element("li", {}, quoted(name), element("div", { className: "track" }, fill), element("small", {}, amount));
  }));
}

function showMovers({ alarms, movers }) {
  // An alarm resets the evidence, so the latest block would hide what set it off.
  const last = alarms.at(-1);
  const pairs = (last?.movers ?? movers).filter(([, share]) => share >= 0.005);
  show("movers-when", pairs.length ? `vs. threshold, ${last ? clock(last.time) : "now"}` : "");
  const full = Math.max(1, ...pairs.map(([, share]) => share));
  showBars("movers", pairs, full, (name) => (last?.features.includes(name) ? "bad" : undefined));
}

function showClasses({ predicted_mix }) {
  const rest = 1 - predicted_mix.reduce((sum, [, share]) => sum + share, 0);
  const others = predicted_mix.length && rest > 1e-6 ? [["(all others)", rest]] : [];
  showBars("classes", [...predicted_mix, ...others], 1);
}

function showLogs({ alarms, dead_letters, dead_letter_count }) {
  const entry = (time, title, aside, ...details) =>
    element("li", {},
      element("span", {}, element("time", {}, clock(time)), " ", element("b", {}, title)),
      aside, element("p", {}, ...details));
  show("alarms", ...alarms.toReversed().map(({ time, signal, features, verdict }, i) => {
    const { tone, words } = OUTCOMES[verdict];
    const overtaken = i > 0 && tone === "warn";
    const pill = toned(element("span", { className: "pill" }, overtaken ? "drifted again" : words), overtaken ? undefined : tone);
    return entry(time, SIGNALS[signal], pill, ...listed(features));
  }));
  show("dead-letter-count", dead_letter_count ? `${count(dead_letter_count)} in all` : "");
  show("dead-letters", ...dead_letters.toReversed().map(({ time, reason, detail }) =>
    entry(time, reason.replaceAll("_", " "), "", quoted(detail))));
}

function showCircuit({ model, circuits, shots }) {
  const facts = model && [
    plural(model.circuit.n_qubits, "qubit"),
    plural(model.circuit.gates.length, "gate"),
    `${model.backend} backend`,
    `${compact(circuits)} runs`,
    ...(shots ? [`${compact(shots)} shots`] : []),
  ];
  show("circuit-facts", facts?.join(" · ") ?? "");
  show("circuit", ...(model ? [drawCircuit(model.circuit)] : []));
}

let lastHeard = null;

async function refresh() {
  const span = document.querySelector("#spans :checked").value;
  const live = await fetch(`live/${span}.json`, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) })
    .then((response) => response.json())
    .catch(() => null);
  document.body.classList.toggle("disconnected", !live);
  if (!live) {
    const since = lastHeard ? `These figures are from ${clock(lastHeard)}. ` : "";
    showVerdict("offline", "bad", ["bad", "The service does not answer", since, "Trying again every second."]);
    return;
  }
  lastHeard = live.now;
  show("role", live.role === "demo" ? "demo" : `role: ${live.role}`);
  showVerdict(live.state, STATES[live.state].tone, judge(live));
  showFigures(live);
  showMovers(live);
  showClasses(live);
  showLogs(live);
  showCircuit(live);
  drawCharts(live);
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MILLISECONDS);
  }
}

byId("spans").addEventListener("change", refresh);
poll();
