// One attempt of a gang: its members, its barriers, and where it hangs.
import { adjust, links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, elapsed } from "../format.js";
import { use } from "../sources.js";
import { badge, card, empty, loaded, skipPager, table } from "./basics.js";
import { stacks } from "./stacks.js";

const PAGE = 16;
const MOST_NAMES = 6;
const COLUMNS = {
  Member: "member",
  Rank: "number member-extra",
  State: "",
  Exit: "number",
  Time: "number member-extra",
  Node: "member-extra",
  Address: "member-extra",
};
const PHASES = {
  preparing: "preparing its nodes",
  findingports: "starting",
  coordinating: "running the coordination commands",
  warning: "telling the members of a failure",
  stopping: "stopping the members",
  sweeping: "cleaning up",
  uploading: "uploading",
};
const BARRIER_TONES = { passed: "good", waiting: "wary", failed: "bad", abandoned: "quiet" };

/** The cards of the try that is `shown`, if there has been one, and the member whose output belongs under them. */
export function gangView(job, task, shown, options) {
  const isLive = shown ? !shown.endTime : task.state !== "completed";
  // Neither a member's end nor its arrival at a barrier is an event.
  const about = (name) =>
    use(name, withQuery(path`jobs/${job}/tasks/${task.id}/${name}`, { try: shown?.number }), { every: isLive && 1000 });
  const source = about("members");
  const record = task.gang && about("barriers");
  const gang = source.data;
  if (!gang) return { cards: card("Members", null, loaded(source)) };
  const member = gang.members[Number(options.rank ?? gang.culprit ?? 0)];
  const cards = [
    h("div.pair.uneven", members(gang, shown, member, options), record && barriers(record, gang)),
    stacks(job, task.id, shown, gang, options),
  ];
  return { cards, member };
}

function members(gang, shown, chosen, options) {
  const choose = (rank) => (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    adjust({ rank });
  };
  const link = (member) => {
    const href = withQuery(location.hash.split("?")[0], { ...options, rank: member.rank });
    const props = { href, onclick: choose(member.rank), title: member.name, "data-item": true };
    return h("a.name.clipped", { ...props, "aria-current": member === chosen && "true" }, member.name);
  };
  const row = (member) => [
    member.rank,
    [
      link(member),
      member.rank === gang.culprit && h("span.tag.bad", "at fault"),
      member.background && h("span.tag", "background"),
    ],
    member.rank,
    badge(member.status),
    member.exitCode,
    elapsed(member.startTime, member.endTime),
    h("a", { href: links.pool(gang.poolId, member.nodeId) }, member.nodeId),
    [h("span.muted", member.address), member.gpus.length > 0 && h("span.tag", `GPU ${member.gpus.join(", ")}`)],
  ];
  const isCulprit = (member) => member.rank === gang.culprit;
  const ordered = gang.members.toSorted((a, b) => isCulprit(b) - isCulprit(a));
  // A link to a member opens at its page.
  const place = Math.max(ordered.indexOf(chosen), 0);
  const skip = Number(options.members ?? place - (place % PAGE));
  const caption = [shown && `try ${shown.number}`, tally(gang.members), PHASES[gang.phase]].filter(Boolean);
  return card("Members", h("span.muted.push", caption.join(" · ")), [
    ordered.length
      ? table(COLUMNS, ordered.slice(skip, skip + PAGE).map(row))
      : empty("The members have no nodes yet", "A gang is placed whole or not at all."),
    skipPager("Members", "members", skip, PAGE, ordered.length, 0),
  ]);
}

function tally(members) {
  const counts = new Map();
  for (const { status } of members) counts.set(status.words, (counts.get(status.words) ?? 0) + 1);
  return [...counts].map(([words, amount]) => `${count(amount)} ${words}`).join(", ");
}

function barriers(source, gang) {
  const list = ({ value, memberNames, try: number }) => {
    if (!number && gang.attempt) return empty("No record was kept", "An earlier release ran this gang.");
    if (!value.length) {
      const advice = h("span", "Barriers appear here, from the framework or from ", h("code", "batchyard barrier"), ".");
      return empty("No barrier has been reached", advice);
    }
    const dropped = value.at(-1).number - value.length;
    return [
      h("ol.barriers", value.map((item) => barrier(item, memberNames)).reverse()),
      dropped > 0 && h("p.muted", `${count(dropped)} earlier ${dropped === 1 ? "is" : "are"} not kept.`),
    ];
  };
  return card("Barriers", null, loaded(source, list));
}

function barrier({ number, title, state, arrived, missing, left, message }, memberNames) {
  const line = (selector, label, ranks) => {
    const names = ranks.slice(0, MOST_NAMES).map((rank) => memberNames[rank]);
    const more = ranks.length > MOST_NAMES && ` and ${count(ranks.length - MOST_NAMES)} more`;
    return ranks.length > 0 && h(selector, h("span.muted", `${label}: `), names.join(", "), more);
  };
  return h(
    "li",
    { key: number },
    h(
      "div.about",
      h("strong", title),
      badge({ words: state, tone: BARRIER_TONES[state] }),
      h("span.muted.push", `${count(arrived.length)} of ${count(arrived.length + missing.length)} arrived`),
    ),
    missing.length > 0 && [line("p.missing", "Missing", missing), line("p", "Arrived", arrived)],
    state === "waiting" && line("p", "Stopped waiting", left),
    message && h("p.muted", message),
  );
}
