// The page and its filters live in the address's fragment, so that every view can be bookmarked.
import { path, withQuery } from "./api.js";

export const links = {
  job: (job) => path`#/jobs/${job}`,
  task: (job, task, rank) => withQuery(path`#/jobs/${job}/tasks/${task}`, { rank }),
  jobNode: (job, node, phase) => withQuery(path`#/jobs/${job}/nodes/${node}`, { phase }),
  pool: (pool, node) => withQuery(path`#/pools/${pool}`, { node }),
};

export function here() {
  const [place, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { place, segments: place.split("/").filter(Boolean).map(unescape), options: optionsOf(query) };
}

/** Changes some options of this page. Null removes one. */
export function adjust(changes) {
  const { place, options } = here();
  const hash = withQuery(`#/${place}`, { ...options, ...changes });
  if (hash === location.hash) return;
  // Unlike a navigation, this keeps what is remembered with the entry.
  history.replaceState(history.state, "", hash);
  queueMicrotask(() => dispatchEvent(new HashChangeEvent("hashchange")));
}

// What is remembered, by entry of the history. Browsers limit how often history.state changes, so it holds only an id.
const MEMORIES = "batchyard-places";
const MOST_ENTRIES = 100;
const memories = new Map(JSON.parse(sessionStorage.getItem(MEMORIES)));
let entry;

/** What `remember` has kept with this entry of the history, which outlasts Back and a reload. */
export const recall = (name) => memories.get(entry)?.[name];

/** For a place that is not worth a link, such as how far a log is scrolled. */
export function remember(name, value) {
  if (entry) memories.set(entry, { ...memories.get(entry), [name]: value });
}

/** Turns to the browser's current entry, and returns whether that is another. */
export function turnToEntry() {
  if (!history.state?.entry) history.replaceState({ entry: Math.random().toString(36) }, "");
  const before = entry;
  entry = history.state.entry;
  return entry !== before;
}

export function saveMemories() {
  sessionStorage.setItem(MEMORIES, JSON.stringify([...memories].slice(-MOST_ENTRIES)));
}

const optionsOf = (query) => Object.fromEntries(new URLSearchParams(query));

function unescape(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
