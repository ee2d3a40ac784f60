// The first page: the machines, what waits for them, one's own jobs, and the pools.
import { adjust } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { card, choices, loaded } from "../parts/basics.js";
import { queueCard } from "../parts/queue.js";
import { use } from "../sources.js";
import { jobTable } from "./jobs.js";
import { machinesCard, useMachines } from "./machines.js";
import { poolCards } from "./pools.js";

const MOST_MACHINES = 6;
const MOST_JOBS = 6;
const WHOSE = [
  ["me", "Mine"],
  ["all", "Everyone's"],
];

export function homePage({ queue, jobs, skip }) {
  const machines = useMachines({ limit: MOST_MACHINES });
  const { total, isTeam } = machines.source.data ?? {};
  const link = total > MOST_MACHINES && h("a.push", { href: "#/machines" }, `All ${count(total)} machines`);
  return [
    h("h1.unseen", "Overview"),
    machinesCard(machines, { link }),
    queueCard(queue),
    latestJobs(jobs === "all" ? null : "me", isTeam),
    poolCards(skip),
  ];
}

function latestJobs(owner, isTeam) {
  const source = use("jobs", withQuery("jobs", { owner, limit: MOST_JOBS }), { every: 5000 });
  const total = source.data?.total;
  const tools = [
    isTeam && choices("Whose jobs", WHOSE, owner ?? "all", (whose) => adjust({ jobs: whose === "all" ? whose : null })),
    total > MOST_JOBS &&
      h("a.push", { href: withQuery("#/jobs", { owner: isTeam ? owner : null }) }, `All ${count(total)} jobs`),
  ];
  return card("Latest jobs", tools, loaded(source, (data) => h("div.found", jobTable(data))));
}
