// Words, numbers and elements. Text only ever enters the page as text nodes, never as markup.

export const SIGNALS = {
  sse: "Labelled features",
  unlabelled_sse: "Unlabelled features",
  loss: "Prediction loss",
};

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** A user's words, kept from reordering the sentence around them. */
export const quoted = (text, shown = text) => element("bdi", { title: text }, shown);

const cut = (name) => ([...name].length > 40 ? `${[...name].slice(0, 12).join("")}…${[...name].slice(-26).join("")}` : name);

/** A long name loses its middle, unless it would then read as one of the others. */
export const named = (name, others = []) =>
  quoted(name, others.some((other) => other !== name && cut(other) === cut(name)) ? name : cut(name));

/** The first few names, and how many more there are. */
export function listed(names, most = 3) {
  const shown = names.slice(0, most).flatMap((name, i) => [i ? ", " : "", named(name, names)]);
  return names.length > most ? [...shown, ` and ${names.length - most} more`] : shown;
}

export function toned(node, tone) {
  node.dataset.tone = tone ?? "";
  return node;
}

/** The log's messages start in lower case and have no full stop. */
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

/** Replace a node's children only if they differ, so that selections and tooltips survive. */
export function show(id, ...children) {
  const target = byId(id);
  const fresh = target.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(target)) target.replaceChildren(...fresh.childNodes);
}

const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "–" : format(value));
};
export const count = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const decimal = formatter({ minimumFractionDigits: 3 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** A rare class needs more digits than `percent` has. */
export const share = formatter({ style: "percent", maximumSignificantDigits: 3 });

const MOMENT = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit" };
export const clock = (time) => (time ? new Date(time * 1000).toLocaleString("en-GB", MOMENT) : "time not known");

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}
