// Every try of a task, newest first. The chosen one is in the address, and the rest of the page is about it.
import { adjust, here, links } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, elapsed, moment } from "../format.js";
import { badge, card, skipPager, table } from "./basics.js";
import { reason } from "./why.js";

const PAGE = 8;
const COLUMNS = {
  Try: "",
  Result: "",
  Started: "detail",
  Time: "number",
  "Peak memory": "number",
  Node: "detail",
  Cause: "wide detail",
};

/** Nothing for a task whose one try is all that there is to it. */
export function tries(task, all, shown, options) {
  const isWaiting = task.state === "active" || task.state === "preparing";
  if (all.length < (isWaiting ? 1 : 2)) return null;
  const ordered = all.toReversed();
  const place = Math.max(ordered.indexOf(shown), 0);
  const skip = Number(options.tries ?? place - (place % PAGE));
  // The task's own card explains its last try.
  const failure = (shown !== ordered[0] || isWaiting) && shown?.failureInfo;
  return card(
    "Tries",
    null,
    table(
      COLUMNS,
      ordered.slice(skip, skip + PAGE).map((each) => row(each, each === shown, each === ordered[0])),
    ),
    skipPager("Tries", "tries", skip, PAGE, all.length, 0),
    failure && reason(failure, shown.status.tone),
  );
}

function row({ number, status, startTime, endTime, usage, poolId, nodeId, failureInfo }, isShown, isLatest) {
  // Choosing the latest goes on to the next when that begins.
  const changes = { try: isLatest ? null : number, tries: null, rank: null, members: null, at: null };
  const { place, options } = here();
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    adjust(changes);
  };
  const href = withQuery(`#/${place}`, { ...options, ...changes });
  return [
    number,
    h("a.name", { href, onclick, "data-item": true, "aria-current": isShown && "true" }, `Try ${number}`),
    badge(status),
    moment(startTime),
    elapsed(startTime, endTime),
    usage && bytes(usage.peakMemoryBytes),
    h("a", { href: links.pool(poolId, nodeId) }, nodeId),
    failureInfo && h("span", { title: failureInfo.message }, failureInfo.message),
  ];
}
