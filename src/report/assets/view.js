// The stretch of time that every panel shows, and the ways to change it.

const view = { from: 0, to: data.end };
const painters = [];
let paintPending = false;

function repaint() {
  if (paintPending) return;
  paintPending = true;
  requestAnimationFrame(() => {
    paintPending = false;
    painters.forEach((paint) => paint());
  });
}

function show(from, to) {
  const narrowest = data.timed ? 0.05 : 4;
  const span = Math.min(data.end, Math.max(narrowest, to - from));
  view.from = Math.max(0, Math.min(data.end - span, (from + to - span) / 2));
  view.to = view.from + span;
  repaint();
}

function zoom(factor, centre = (view.from + view.to) / 2) {
  show(centre - (centre - view.from) * factor, centre + (view.to - centre) * factor);
}

function pan(share) {
  const shift = (view.to - view.from) * share;
  show(view.from + shift, view.to + shift);
}

function showWitness() {
  const times = operations.filter((op) => witness.has(op.index)).flatMap((op) => [op.start, op.end ?? op.start]);
  const [from, to] = [times.reduce((a, b) => Math.min(a, b)), times.reduce((a, b) => Math.max(a, b))];
  show(from - (to - from) / 6, to + (to - from) / 6);
}

const moves = {
  in: () => zoom(0.5),
  out: () => zoom(2),
  earlier: () => pan(-0.5),
  later: () => pan(0.5),
  all: () => show(0, data.end),
  witness: showWitness,
};
for (const button of document.querySelectorAll("[data-move]")) {
  button.addEventListener("click", moves[button.dataset.move]);
}

const inView = (span) => span.start <= view.to && (span.end ?? data.end) >= view.from;

/** Gives each span, in order of start, the first row that is free. Returns the number of rows. */
function pack(spans) {
  const ends = [];
  for (const span of spans) {
    const free = ends.findIndex((end) => end <= span.start);
    span.row = free < 0 ? ends.length : free;
    ends[span.row] = span.end;
  }
  return ends.length;
}

addEventListener("resize", repaint);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
