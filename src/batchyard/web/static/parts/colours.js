// A colour for each job and user on show. No two share one, and each keeps its own for as long as it can.
import { h } from "../dom.js";

const IN_STYLESHEET = 12;
const GOLDEN_ANGLE = 137.5;

// By name: {index, drawn}, where `drawn` is the number of the last drawing that showed it.
const given = new Map();
let drawing = 0;
let isDrawing = false;

function indexOf(name) {
  if (!isDrawing) {
    drawing += 1;
    isDrawing = true;
    queueMicrotask(() => (isDrawing = false));
  }
  const entry = given.get(name) ?? { index: vacantIndex() };
  given.set(name, Object.assign(entry, { drawn: drawing }));
  return entry.index;
}

/** The indexes that are given are always those below `given.size`. */
function vacantIndex() {
  const gone = [...given].filter(([, { drawn }]) => drawn < drawing - 1).sort((a, b) => a[1].index - b[1].index);
  if (given.size < IN_STYLESHEET || !gone.length) return given.size;
  const [name, { index }] = gone[0];
  given.delete(name);
  return index;
}

function colour(name) {
  const index = indexOf(name);
  if (index < IN_STYLESHEET) return `var(--holder-${index})`;
  return `oklch(${[0.58, 0.7, 0.8][index % 3]} 0.12 ${(index * GOLDEN_ANGLE) % 360})`;
}

export const jobColour = (id) => colour(`job ${id}`);

export const userColour = (name) => colour(`user ${name}`);

export const swatch = (background) => h("i.swatch", { style: { background } });
