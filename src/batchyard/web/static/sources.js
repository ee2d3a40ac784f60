// The data of the page that is shown. A view asks for it by name while it is drawn, and is drawn again when it comes.
import { get, Refusal, Unanswered } from "./api.js";

const LEAST_REST = 500;
// A source rests this many times as long as it took, so a costly one takes a bounded share of the server.
const REST_FACTOR = 4;
// A request that was held up, as by a frozen server, says nothing of what the next will cost.
const LONGEST_REST = 4000;
const RETRY = 2000;
const SLOW = 5000;

const sources = new Map();
let wanted = new Set();
let isAway = false;
let onChange = () => {};

export function whenChanged(listener) {
  onChange = listener;
}

/**
 * Returns {data, error, pending}. `data` is that of this address, or undefined. Addresses with one `subject` are views
 * of one thing, such as the pages of a list: there the old data stays while the new is `pending`, unless that fails.
 * `every` is for what changes without an event; `load(address, data)` replaces the plain GET.
 */
export function use(name, address, { every, load = get, subject = address } = {}) {
  wanted.add(name);
  if (sources.has(name) && sources.get(name).subject !== subject) forget(name);
  if (!sources.has(name)) sources.set(name, { name, subject });
  const source = sources.get(name);
  const wasTimed = source.every;
  Object.assign(source, { every, load });
  if (source.address !== address) {
    Object.assign(source, { address, pending: true, stale: true, restUntil: 0 });
  } else if (wasTimed && !every) {
    source.stale = true;
  }
  schedule(source);
  return isAway && source.pending ? { pending: true, error: new Unanswered() } : source;
}

export function setAway(away) {
  const isBack = isAway && !away;
  isAway = away;
  if (!isBack) return;
  for (const source of sources.values()) source.restUntil = 0;
  refreshAll();
}

export const isSettled = () => ![...sources.values()].some((source) => source.pending);

/** A source that could not be renewed, if there is one, as {error, asOf}. One that is only slow has no error. */
export const lagging = () =>
  [...sources.values()].find((source) => source.hasFailed || (source.isSlow && source.data !== undefined));

/** Runs a view, and forgets the sources that it no longer asks for. */
export function collect(view) {
  wanted = new Set();
  const result = view();
  for (const name of sources.keys()) if (!wanted.has(name)) forget(name);
  return result;
}

export function forgetAll() {
  [...sources.keys()].forEach(forget);
}

export function refreshAll() {
  for (const source of sources.values()) {
    source.stale = true;
    schedule(source);
  }
}

function forget(name) {
  clearTimeout(sources.get(name).timer);
  sources.delete(name);
}

function schedule(source) {
  clearTimeout(source.timer);
  if (source.loading || !(source.stale || source.every)) return;
  // What a page has yet to show is asked for at once, so that the server works while the browser draws.
  if (source.pending && !source.restUntil) return void refresh(source);
  const due = source.stale ? source.restUntil : Math.max(source.restUntil, source.loadedAt + source.every);
  source.timer = setTimeout(() => refresh(source), due - performance.now());
}

async function refresh(source) {
  // The event stream starts anew when the page is shown again, and that refreshes everything.
  if (document.hidden && !source.pending) return;
  const { address } = source;
  const began = performance.now();
  Object.assign(source, { loading: true, stale: false });
  const slow = setTimeout(() => {
    source.isSlow = true;
    onChange();
  }, SLOW);
  const outcome = await source.load(address, source.data).then(succeeded, failed);
  clearTimeout(slow);
  Object.assign(source, { loading: false, isSlow: false });
  if (sources.get(source.name) !== source) return;
  if (source.address === address) {
    const loadedAt = performance.now();
    const rest = outcome.hasFailed ? RETRY : restAfter(loadedAt - began);
    if (source.pending) Object.assign(source, { data: undefined, asOf: undefined });
    Object.assign(source, outcome, { pending: false, loadedAt, restUntil: loadedAt + rest });
  }
  schedule(source);
  onChange();
}

const restAfter = (took) => Math.min(Math.max(LEAST_REST, REST_FACTOR * took), LONGEST_REST);

const succeeded = (data) => ({ data, error: null, hasFailed: false, asOf: new Date() });

/** A refusal is an answer. After any other failure, what was last known stays on show. */
function failed(error) {
  if (error instanceof Refusal && error.status < 500) return { data: undefined, error, hasFailed: false };
  return { error, hasFailed: true, stale: true };
}
