// The sentence at the top: did drift happen, what moved, and has the model recovered?

import { SIGNALS, clock, duration, listed, percent } from "./text.js";

const RECENT_SECONDS = 900;

export const STATES = {
  active: { tone: "good" },
  standby: { headline: "Standing by", why: "Another instance is active. This one takes over if it stops." },
  starting: { headline: "Starting", why: "The service has not begun to read events." },
  restoring: { tone: "warn", headline: "Restoring", why: "The stored model and state are being loaded." },
  waiting_for_model: { tone: "warn", headline: "Waiting for a model", why: "Scoring starts once the learner has published one." },
  disconnected: { tone: "bad", headline: "Kafka cannot be reached", why: "The service keeps trying. Its log names the cause." },
  stalled: { tone: "bad", headline: "The service has stalled", why: "Its main loop has stopped turning." },
  stopping: { headline: "Stopping", why: "The service is shutting down." },
};

export const OUTCOMES = {
  no_labels: { tone: "warn", words: "no labels since" },
  watching: { tone: "warn", words: "adapting" },
  lower: { tone: "bad", words: "not recovered" },
  recovered: { tone: "good", words: "recovered" },
  held: { tone: "good", words: "accuracy held" },
};

function whatMoved({ signal, features, classes }) {
  const parts = [`Signal: ${SIGNALS[signal].toLowerCase()}. `];
  if (features.length) parts.push("Features that moved: ", ...listed(features.slice(0, 3)), ". ");
  if (classes.length) parts.push("Classes: ", ...listed(classes.slice(0, 3)), ". ");
  return parts;
}

function whatFollowed({ verdict, before, lowest, latest }) {
  if (verdict === "no_labels") return "Without labels, the effect on accuracy is unknown.";
  if (before == null) return `Accuracy is ${percent(latest)}.`;
  const start = `Accuracy was ${percent(before)}`;
  if (verdict === "held") return `${start} before and ${percent(latest)} after.`;
  if (verdict === "recovered") return `${start}, fell to ${percent(lowest)} and came back to ${percent(latest)}.`;
  return `${start} and is now ${percent(latest)}.`;
}

/** Returns the tone, the headline and the parts of the explanation. */
export function judge({ state, role, now, events, checked_blocks, alarms }) {
  if (state !== "active") return [STATES[state].tone, STATES[state].headline, STATES[state].why];
  if (!events) return [undefined, "Waiting for events", "The charts fill as soon as the first ones arrive."];
  if (role === "scorer") return ["good", "Scoring", "Drift and accuracy are on the learner's page."];
  if (!checked_blocks) return [undefined, "Warming up", "Drift is checked each time a block of events has filled."];
  const last = alarms.at(-1);
  if (!last) return ["good", "No drift", "No signal has reached its alarm threshold."];
  const { tone, words } = OUTCOMES[last.verdict];
  const ago = duration(now - last.time);
  if (tone === "good" && now - last.time > RECENT_SECONDS) {
    return ["good", `No drift for ${ago}`, `The last alarm was at ${clock(last.time)}. `, whatFollowed(last)];
  }
  return [tone, `Drift ${ago} ago: ${words}`, ...whatMoved(last), "\n", whatFollowed(last)];
}
