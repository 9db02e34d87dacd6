// The top line: the gravest thing that is true, and what to do about it.

import { SIGNALS, clock, count, listed, percent, plural, sentence } from "./text.js";

const RECENT_SECONDS = 900;
const FAR_BEHIND = 10000;
const FAULTS = ["role_conflict", "disconnected", "budget_spent", "backend_failing"];

export const STATES = {
  active: {},
  standby: { title: "Standing by", text: "Another instance is active, and its page has the figures. This one takes over if that stops." },
  starting: { title: "Starting", text: "The service has not begun to read events." },
  restoring: { tone: "warn", title: "Restoring", text: "The stored model and state are being loaded." },
  waiting_for_model: {
    tone: "warn", title: "Waiting for a model", text: "No event is answered until the learner has published one.",
    remedy: "If this lasts, read the learner's page.",
  },
  waiting_for_registry: {
    tone: "bad", title: "The schema registry does not answer", text: "Events wait until it does.",
    remedy: "Check the registry and --schema-registry. The log names the cause.",
  },
  disconnected: { tone: "bad", title: "Work on Kafka is interrupted", text: "The log names the cause." },
  blocked: { tone: "bad", title: "No event is answered", text: "The log names the cause." },
  stalled: { tone: "bad", title: "The service has stalled", text: "Its main loop has not run for two minutes.", remedy: "Restart it." },
  stopping: { title: "Stopping", text: "The service is shutting down." },
};

export const VERDICTS = {
  unknown: { tone: "warn", words: "not known yet" },
  lower: { tone: "bad", words: "not recovered" },
  recovered: { tone: "good", words: "recovered" },
  held: { tone: "good", words: "accuracy held" },
};

const WHY_UNKNOWN = {
  no_labels: "No event since the alarm has been scored.",
  few_labels: "Too few events since the alarm have been scored.",
  no_level: "Accuracy had not been measured before, so there is nothing to compare with.",
  stale: "Labels have stopped coming.",
  one_class: "The latest labels are all of one class, on which any model can be right.",
  unclear: "The labels cannot tell yet whether accuracy is back at its healthy level.",
  rare_class: "Accuracy is as before, but that says little of the rare class, whose labels cannot tell yet.",
};

const ofFinding = ({ level, title, cause, remedy }) => ({
  tone: level === "problem" ? "bad" : undefined, title, text: sentence(cause), remedy: sentence(remedy),
});

function whatMoved({ time, signal, features, classes }) {
  const parts = [`Alarm on ${SIGNALS[signal].toLowerCase()}: ${clock(time)}. `];
  if (features.length) parts.push("Features that moved: ", ...listed(features), ". ");
  if (classes.length) parts.push("Classes: ", ...listed(classes), ". ");
  return parts;
}

function whatFollowed({ verdict, reason, healthy, lowest, latest, n_labels }, { unscored, scores }) {
  const now = `${percent(latest)} over ${plural(n_labels, "label")}`;
  const level = `its healthy level is ${percent(healthy)}`;
  const late = unscored > 1000 ? ` The newest ${count(unscored)} events have no score yet.` : "";
  if (verdict === "recovered") return `Accuracy fell to ${percent(lowest)} and is back at ${now}; ${level}.${late}`;
  if (verdict === "lower" && reason) return "Accuracy is as before, but average precision for the rare class has fallen.";
  const measured = n_labels ? `is ${now}` : scores.n && `was ${percent(scores.accuracy)} on earlier events`;
  const figures = measured && healthy != null ? `Accuracy ${measured}; ${level}.` : "";
  return verdict === "unknown" ? `${WHY_UNKNOWN[reason]} ${figures}${late}` : figures + late;
}

function ofDrift(live) {
  const { now, judgement, alarms: [last], model } = live;
  const { verdict, reason } = judgement;
  const { tone, words } = VERDICTS[verdict];
  const learning = model?.frozen ? "Learning is frozen, so unfreeze it if the change is real" : "The model goes on learning";
  const remedy = verdict !== "lower" ? undefined
    : `Look for a fault in the events or the labels. ${learning}. If this level is the new normal, set --healthy-accuracy.`;
  const followed = whatFollowed(judgement, live);
  if (last) {
    // With no level from before the alarm, "held" speaks only of the time since.
    const isOld = tone === "good" && (reason === "no_level" || now - last.time > RECENT_SECONDS);
    const title = isOld ? `No drift since ${clock(last.time)}` : `Drift: ${words}`;
    return { tone, title, text: [followed, "\n", ...whatMoved(last)], remedy };
  }
  const fallen = reason ? "The rare class is ranked worse" : "Accuracy has fallen";
  if (verdict === "lower") return { tone, title: fallen, text: `${followed} No drift alarm has been raised.`, remedy };
  if (verdict === "held") return { tone, title: "No drift", text: followed };
  return { title: "No drift alarm", text: "The labels do not yet show that accuracy is at a healthy level." };
}

/** Why an instance with no problem cannot be called healthy either, if so. */
function ofDoubt({ now, role, lag, last_event, is_watching }) {
  if (lag > FAR_BEHIND) {
    return { tone: "warn", title: "Behind the stream", text: `${count(lag)} records wait in Kafka.`, remedy: "If they grow, see KetflowLag in the runbook." };
  }
  if (!last_event) return { title: "Waiting for events", text: "None has been accepted since this instance started." };
  if (now - last_event > RECENT_SECONDS) return { title: `No event since ${clock(last_event)}`, text: "", remedy: "If some are expected, check their producer." };
  if (role === "scorer") return { title: "Scoring", text: "Drift and accuracy are on the learner's page." };
  if (!is_watching) return { title: "Warming up", text: "Drift is tested once the first blocks of events have filled." };
  return null;
}

/** The top line, and then whatever else should be read. Each has a tone, a title, a text and a remedy. */
export function judge(live) {
  const { state, findings, judgement } = live;
  const found = (test) => findings.filter(test).map(ofFinding);
  const isFault = ({ kind }) => FAULTS.includes(kind);
  const faults = found(isFault);
  const saysState = state === "stalled" || (state !== "active" && !faults.length);
  const drift = judgement && ofDrift(live);
  const lines = [
    saysState && STATES[state],
    ...faults,
    ...found((each) => each.level === "problem" && !isFault(each)),
    drift?.tone === "bad" && drift,
    ...found(({ level }) => level === "doubt").slice(0, 1),
    drift?.tone === "warn" && drift,
  ].filter(Boolean);
  if (!lines.length) lines.push(ofDoubt(live) ?? drift ?? STATES.starting);
  return [...lines, ...found(({ level }) => level === "note")];
}
