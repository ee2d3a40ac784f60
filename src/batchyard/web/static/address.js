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
  location.replace(withQuery(`#/${place}`, { ...options, ...changes }));
}

/** What `remember` has kept with this entry of the history, which outlasts Back and a reload. */
export const recall = (name) => history.state?.[name];

/** For a place that is not worth a link, such as how far a log is scrolled. */
export function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}

const optionsOf = (query) => Object.fromEntries(new URLSearchParams(query));

function unescape(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
