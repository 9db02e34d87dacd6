// Draws the circuit: one wire per qubit, each gate in the first column where its wires are free.

const ROW = 34;
const COLUMN = 44;
const MARGIN = 44;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const heightOf = (qubit) => (qubit + 0.5) * ROW;

const box = (x, y, label, trained) => [
  shape("rect", { x: x - 17, y: y - 12, width: 34, height: 24, rx: 5, class: trained ? "gate trained" : "gate" }),
  shape("text", { x, y }, label),
];

function drawGate({ name, qubits, slot }, x) {
  const heights = qubits.map(heightOf);
  const link = shape("path", { d: `M${x} ${Math.min(...heights)}V${Math.max(...heights)}`, class: "link" });
  const ends = heights.flatMap((y, i) => {
    if (name === "cz" || (name.startsWith("c") && i === 0)) {
      return shape("circle", { cx: x, cy: y, r: 4, class: "dot" });
    }
    if (name === "cx") {
      const cross = shape("path", { d: `M${x - 8} ${y}h16M${x} ${y - 8}v16`, class: "link" });
      return [shape("circle", { cx: x, cy: y, r: 8, class: "link" }), cross];
    }
    return box(x, y, name.toUpperCase(), slot != null);
  });
  return [link, ...ends];
}

export function drawCircuit({ n_qubits, gates }) {
  const firstFree = new Array(n_qubits).fill(0);
  const drawn = gates.flatMap((gate) => {
    const span = [Math.min(...gate.qubits), Math.max(...gate.qubits) + 1];
    const column = Math.max(...firstFree.slice(...span));
    firstFree.fill(column + 1, ...span);
    return drawGate(gate, MARGIN + (column + 0.5) * COLUMN);
  });
  const end = MARGIN + (Math.max(...firstFree) + 0.75) * COLUMN;
  const wires = firstFree.flatMap((_, qubit) => [
    shape("text", { x: 14, y: heightOf(qubit) }, "|0⟩"),
    shape("path", { d: `M30 ${heightOf(qubit)}H${end}`, class: "wire" }),
    ...box(end, heightOf(qubit), "M", false),
  ]);
  const size = { width: end + 20, height: n_qubits * ROW };
  return shape("svg", { ...size, role: "img", "aria-label": "The model's circuit" }, ...wires, ...drawn);
}
