// The overview, and the lists of jobs and pools that it is made of.
import { adjust, links } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, elapsed, moment, sum } from "../format.js";
import { badge, card, command, empty, loaded, progress, rowLink, search, skipPager, table } from "../parts/basics.js";
import { assignColours, poolMap, poolSummary } from "../parts/poolmap.js";
import { use } from "../sources.js";

const JOBS_IN_OVERVIEW = 6;
const JOBS_IN_LIST = 50;
const COLUMNS = {
  Job: "",
  State: "",
  Progress: "wide",
  Done: "number",
  Failed: "number",
  Pool: "",
  Created: "number",
  Time: "number",
};
const TEAM_COLUMNS = { Job: "", Owner: "", ...COLUMNS };
// Durations and reservations change without an event.
const every = 5000;

export function overviewPage(options) {
  const jobs = use("jobs", withQuery("jobs", { limit: JOBS_IN_OVERVIEW }), { every });
  const more =
    jobs.data?.total > JOBS_IN_OVERVIEW && h("a.push", { href: "#/jobs" }, `All ${count(jobs.data.total)} jobs`);
  return [h("h1.unseen", "Overview"), card("Latest jobs", more, loaded(jobs, jobTable)), pools(options)];
}

export function jobsPage({ text, skip }) {
  const jobs = use("jobs", withQuery("jobs", { text, skip, limit: JOBS_IN_LIST }), { every });
  const tools = h(
    "div.actions",
    search("Id contains", text, (text) => adjust({ text, skip: null })),
  );
  return [
    h("h1.unseen", "Jobs"),
    card(
      "Jobs",
      tools,
      loaded(jobs, (data) => [
        text && !data.total ? empty("No job matches") : jobTable(data),
        skipPager("Jobs", "skip", skip, JOBS_IN_LIST, data.total),
      ]),
    ),
  ];
}

export const poolsPage = (options) => [h("h1.unseen", "Pools"), pools(options)];

function jobTable({ value }) {
  // Jobs name their owners once there is a second user.
  if (value.length) return table(value[0].owner ? TEAM_COLUMNS : COLUMNS, value.map(jobRow));
  return empty(
    "No jobs yet",
    "Run one, and it appears here at once.",
    command("batchyard run --array 1-20 -- sleep 5"),
  );
}

function jobRow({ id, displayName, owner, state, counts, poolId, created, ended }) {
  return [
    id,
    [rowLink(links.job(id), id), displayName && h("span.aside", displayName)],
    ...(owner ? [owner] : []),
    badge(state),
    progress(counts),
    `${count(counts.succeeded + counts.failed)} / ${count(sum(Object.values(counts)))}`,
    counts.failed > 0 && h("a.bad", { href: `${links.job(id)}?state=failed` }, count(counts.failed)),
    h("span.clipped", poolId),
    moment(created),
    elapsed(created, ended),
  ];
}

function pools({ skip }) {
  return loaded(use("pools", withQuery("pools", { skip }), { every }), ({ value, total, size }) => {
    if (!total)
      return card(
        "Pools",
        null,
        empty("No pools", "A pool shows here as its nodes, with each slot in its job's colour."),
      );
    assignColours(value);
    return [h("div.pools", value.map(poolCard)), skipPager("Pools", "skip", skip, size, total)];
  });
}

function poolCard(pool) {
  const title = h("h2", h("a.name", { href: links.pool(pool.id) }, pool.id));
  const props = { key: pool.id, class: pool.nodes.length > 12 && "broad", "aria-label": `Pool ${pool.id}` };
  return h("section.card", props, h("header", title, poolSummary(pool)), poolMap(pool));
}
