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
export const quoted = (text) => element("bdi", { title: text }, text);

export const listed = (names) =>
  names.flatMap((name, i) => (i ? [", ", quoted(name)] : [quoted(name)]));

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

export const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}
