// A gang's members and barriers.
import { links } from "../address.js";
import { path } from "../api.js";
import { h } from "../dom.js";
import { elapsed } from "../format.js";
import { use } from "../sources.js";
import { badge, card, empty, loaded, outcome, skipPager, table } from "./basics.js";

const PAGE = 32;
const MOST_NAMES = 8;
const COLUMNS = { Member: "", Rank: "number", State: "", Node: "", Address: "", Time: "number", Exit: "number" };

export function members(job, task, gang, { shown, culprit }, options) {
  const row = (member) => {
    const isCulprit = String(member.rank) === culprit;
    const wasStopped = member.failureInfo?.code === "TaskEnded" && !isCulprit;
    const href = `${links.task(job, task.id, member.rank)}${options.members ? `&members=${Number(options.members)}` : ""}`;
    return [
      member.rank,
      [
        h("a.name", { href, "data-item": true, "aria-current": member === shown && "true" }, member.name),
        member.background && h("span.tag", "background"),
        isCulprit && h("span.tag.bad", "at fault"),
      ],
      member.rank,
      badge(wasStopped ? "stopped" : outcome(member.state, member.result)),
      h("a", { href: links.pool(gang.poolId, member.nodeId) }, member.nodeId),
      [member.address, member.gpus.length > 0 && h("span.tag", `GPU ${member.gpus.join(", ")}`)],
      elapsed(member.startTime, member.endTime),
      member.exitCode,
    ];
  };
  const skip = Number(options.members ?? 0);
  const status =
    gang.attempt > 0 && h("span.muted.push", [`attempt ${gang.attempt}`, gang.phase].filter(Boolean).join(" · "));
  return card("Members", status, [
    gang.previousFailureInfo && h("p.note.wary", `The attempt before this failed. ${gang.previousFailureInfo.message}`),
    gang.members.length
      ? table(COLUMNS, gang.members.slice(skip, skip + PAGE).map(row))
      : empty("The members have no nodes yet", "A gang is placed whole or not at all."),
    skipPager("Members", "members", skip, PAGE, gang.members.length),
  ]);
}

export function barriers(job, task, gang) {
  const every = task.state === "running" && 1000;
  const source = use("barriers", path`jobs/${job}/tasks/${task.id}/barriers`, { every });
  const nothing = empty("No barrier has been reached", [
    "The framework's appear here, and those of ",
    h("code", "batchyard barrier"),
    ".",
  ]);
  return card(
    "Barriers",
    null,
    loaded(source, ({ value }) =>
      value.length ? h("ol.barriers", value.map((item) => barrier(item, gang.members)).reverse()) : nothing,
    ),
  );
}

function barrier({ title, state, arrived, missing, message }, members) {
  const names = (ranks) => {
    const listed = ranks
      .slice(0, MOST_NAMES)
      .map((rank) => members[rank]?.name ?? `rank ${rank}`)
      .join(", ");
    return ranks.length > MOST_NAMES ? `${listed} and ${ranks.length - MOST_NAMES} more` : listed;
  };
  return h(
    "li",
    h(
      "div.about",
      h("strong", title),
      badge(state, state === "waiting" ? "wary" : undefined),
      h("span.muted.push", `${arrived.length} of ${arrived.length + missing.length} arrived`),
    ),
    missing.length > 0 && [
      arrived.length > 0 && h("p", h("span.muted", "Arrived: "), names(arrived)),
      h("p.missing", h("span.muted", "Missing: "), names(missing)),
    ],
    message && h("p.muted", message),
  );
}
