// Polls the service once a second and fills the page.

import { drawCharts } from "./charts.js";
import { showPanels } from "./panels.js";
import { onRestyle } from "./plot.js";
import { byId, clock, element, show, toned } from "./text.js";
import { STATES, judge } from "./verdict.js";

const POLL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 5000;

/** Only the headline is a status region, and it holds no figure that changes by the second. */
function showTop(state, stateTone, [top, ...others]) {
  toned(byId("state"), stateTone);
  show("state", state.replaceAll("_", " "));
  toned(byId("verdict"), top.tone);
  show("headline", top.title);
  show("explanation", ...[top.text].flat());
  show("remedy", ...(top.remedy ? [element("b", {}, "What to do: "), top.remedy] : []));
  show("findings", ...others.map(({ tone, title, text, remedy }) =>
    element("li", {}, toned(element("h3", {}, title), tone), ...[text].flat(), " ", remedy ?? "")));
  document.title = `${top.title} · ketflow`;
}

/** Null unless ketflow has answered. A proxy in between may answer for it, in JSON too. */
async function ask(span) {
  try {
    const response = await fetch(`live/${span}.json`, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
    const live = await response.json();
    return response.ok && Object.hasOwn(STATES, live.state) ? live : null;
  } catch {
    return null;
  }
}

let lastAnswer = null;

async function refresh() {
  const live = await ask(document.querySelector("#spans :checked").value);
  document.body.classList.toggle("disconnected", !live);
  if (!live) {
    const since = lastAnswer ? `These figures are from ${clock(lastAnswer.now)}. ` : "";
    const text = `${since}Trying again every second.`;
    showTop("offline", "bad", [{ tone: "bad", title: "The service does not answer", text }]);
    return;
  }
  lastAnswer = live;
  show("role", live.role === "demo" ? "demo" : `role: ${live.role}`);
  showTop(live.state, STATES[live.state].tone, judge(live));
  showPanels(live);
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
onRestyle(() => lastAnswer && drawCharts(lastAnswer));
poll();
