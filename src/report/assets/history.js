// The operations themselves: filters, a lane for each process, and a table.

const MOST_LANES = 16;
const PAGE_ROWS = 100;
const filters = [...document.querySelectorAll("[data-filter]")];
let shown = [];
let tableRows = PAGE_ROWS;

for (const filter of filters) {
  const values = [...new Set(operations.map((op) => op[filter.dataset.filter]))].filter((value) => value !== null);
  filter.parentElement.hidden = values.length === 0;
  const order = new Intl.Collator("en", { numeric: true }).compare;
  // A long list only suggests: any value can be typed.
  for (const value of values.slice(0, 1000).sort(order)) (filter.list ?? filter).append(new Option(value, value));
  filter.addEventListener("input", repaint);
}

painters.push(() => {
  const wanted = filters.map((filter) => [filter.dataset.filter, filter.value.trim()]).filter(([, value]) => value);
  // A key that is a string may be typed without its quotes.
  shown = operations.filter((op) => inView(op) && wanted.every(([field, value]) => [value, `"${value}"`].includes(String(op[field]).trim())));
  tableRows = PAGE_ROWS;
  fillTable();
});

/** A lane for each process in view. When they are many, those that never overlap share one. */
function lanes() {
  const lives = new Map();
  for (const op of shown) {
    if (!lives.has(op.process)) lives.set(op.process, { process: op.process, start: op.start });
    lives.get(op.process).end = op.end ?? data.end;
  }
  const spans = [...lives.values()];
  if (spans.length > MOST_LANES) return [lives, pack(spans)];
  spans.sort((a, b) => a.process - b.process).forEach((span, row) => (span.row = row));
  return [lives, spans.length];
}

Panel.add("lanes", 260, (panel) => {
  const { pen } = panel;
  const [lives, rows] = lanes();
  const height = Math.min(52, panel.height / rows);
  for (const [row, sharers] of Map.groupBy(lives.values(), (life) => life.row)) {
    const label = `process ${sharers[0].process}${sharers.length > 1 ? ", …" : ""}`;
    if (height >= 11) panel.label(label, (row + 0.5) * height);
  }
  for (const op of shown) {
    const extent = panel.extent(op);
    const [top, thickness] = [(lives.get(op.process).row + 0.15) * height, height * 0.7];
    const box = [extent[0], top, extent[1], thickness];
    panel.use(op.f, op.outcome === "ok" ? 0.9 : 0.22);
    pen.fillRect(...box);
    const inWitness = witness.has(op.index);
    if (inWitness || (op.outcome !== "ok" && extent[1] > 3)) {
      panel.use(inWitness ? "invalid" : op.f);
      pen.lineWidth = inWitness ? 3 : 1;
      pen.setLineDash(op.outcome === "info" ? [4, 3] : []);
      pen.strokeRect(...box);
    }
    if (thickness >= 10) {
      const [text, colour] = op.outcome === "ok" ? [op.text, "card"] : [`${op.text}: ${op.outcome}`, "ink"];
      panel.caption(text, colour, extent, top + thickness / 2 + 1);
    }
    panel.target(extent, top, thickness, describe, op);
  }
});

const headings = [...document.querySelectorAll("#operations th")];
for (const heading of headings) heading.hidden ||= operations.every((op) => op[heading.dataset.field] === null);

function fillTable() {
  const body = document.querySelector("#operations tbody");
  body.replaceChildren();
  for (const op of shown.slice(0, tableRows)) {
    const row = body.insertRow();
    row.classList.toggle("witness", witness.has(op.index));
    const cells = { ...op, start: moment(op.start), latency: op.latency === null ? "" : duration(op.latency) };
    for (const { className, hidden, dataset } of headings) {
      Object.assign(row.insertCell(), { className, hidden, textContent: cells[dataset.field] ?? "" });
    }
  }
  document.getElementById("shown").textContent =
    `${count(shown.length)} of ${count(operations.length)} operations, ${moment(view.from, 1)} to ${moment(view.to, 1)}`;
  document.getElementById("more").hidden = shown.length <= tableRows;
}

document.getElementById("more").addEventListener("click", () => {
  tableRows *= 2;
  fillTable();
});

repaint();
