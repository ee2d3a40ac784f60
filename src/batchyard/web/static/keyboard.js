// Shortcuts. Rows, nodes and bars are *items*, and the arrow keys move among those of one *group*.
import { switchTheme } from "./theme.js";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const go = (hash) => () => (location.hash = hash);
const press = (key) => () => document.querySelector(`[aria-keyshortcuts="${key}"]`)?.click();

export const SHORTCUTS = [
  ["1", "Overview", go("#/")],
  ["2", "Jobs", go("#/jobs")],
  ["3", "Pools", go("#/pools")],
  ["4", "Machines", go("#/machines")],
  ["u", "Up a level", () => all(".crumbs a").at(-1)?.click()],
  ["j", "Next row", () => step(all("tbody [data-item]"), 1)],
  ["k", "Previous row", () => step(all("tbody [data-item]"), -1)],
  ["/", "Filter", () => document.querySelector("input[type=search]")?.focus()],
  ["c", "Cancel", press("c")],
  ["r", "Retry", press("r")],
  ["t", "Light or dark", switchTheme],
  ["?", "This help", press("?")],
];

const ARROWS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Home: -Infinity, End: Infinity };

function step(items, by) {
  const index = items.indexOf(document.activeElement) + by;
  items[Math.min(Math.max(index, 0), items.length - 1)]?.focus();
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("select")) return;
  if (event.target.matches("input")) {
    if (event.key === "Escape" || event.key === "Enter") event.target.blur();
    return;
  }
  const group = event.target.matches("[data-item]") && event.target.closest("[data-group]");
  const move = group && event.key in ARROWS && (() => step(all("[data-item]", group), ARROWS[event.key]));
  const action = move || SHORTCUTS.find(([key]) => key === event.key)?.[2];
  if (action) {
    event.preventDefault();
    action();
  }
}

/** A group is one stop for Tab, however many items it has. */
export function keepOneTabStop() {
  for (const group of all("[data-group]")) {
    const items = all("[data-item]", group);
    const stop = items.includes(document.activeElement) ? document.activeElement : items[0];
    for (const item of items) if (item.tabIndex !== (item === stop ? 0 : -1)) item.tabIndex = item === stop ? 0 : -1;
  }
}
