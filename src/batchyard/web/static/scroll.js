// Brings the window back to where it was on Back and reload. The browser would do so before the page has its data.
import { recall, remember, saveMemories, turnToEntry } from "./address.js";

// Where to go once the page is long enough.
let target;

const note = () => remember("scroll", target ?? scrollY);

/** A new entry for the same page, such as another node of a pool, stays where the window is. */
export function beforeDrawing(isAnotherPage) {
  note();
  if (turnToEntry() || isAnotherPage) target = recall("scroll") ?? (isAnotherPage ? 0 : undefined);
}

export function afterDrawing(isComplete) {
  if (target === undefined) return;
  scrollTo(0, target);
  if (isComplete || target === 0) target = undefined;
}

history.scrollRestoration = "manual";
for (const input of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(input, () => (target = undefined), { passive: true });
}
addEventListener("pagehide", () => {
  note();
  saveMemories();
});
