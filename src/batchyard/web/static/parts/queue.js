// The jobs that wait, in the order in which the scheduler serves them.
import { links } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { use } from "../sources.js";
import { amounts } from "./amounts.js";
import { badge, card, loaded, skipPager } from "./basics.js";

export function queueCard(skip) {
  const source = use("queue", withQuery("queue", { skip }), { every: 5000, subject: "queue" });
  const { total, tasks } = source.data ?? {};
  return card(
    "Queue",
    total > 0 && h("span.muted", `${plural(tasks, "task")} of ${plural(total, "job")}, numbered in each pool`),
    loaded(source, ({ value, size }) => [
      total ? h("ol.queue", { "data-group": true }, value.map(entry)) : h("p.muted", "Nothing is waiting."),
      skipPager("Jobs", "queue", skip, size, total),
    ]),
  );
}

function entry({ id, displayName, owner, poolId, place, priority, created, waiting, running, size, cause, why }) {
  const title = place ? `Place ${place} in the queue of pool ${poolId}` : "It waits for something other than room";
  const about = [
    owner,
    h("a", { href: links.pool(poolId) }, `pool ${poolId}`),
    priority !== 0 && `priority ${priority}`,
    `added ${moment(created)}`,
  ];
  return h(
    "li",
    { key: id },
    h("span.place", { title, class: !place && "none" }, place ? count(place) : "–"),
    h(
      "div.job",
      h("div", h("a.name", { href: links.job(id), "data-item": true }, id), displayName && h("span.aside", displayName)),
      h(
        "div.muted",
        about.filter(Boolean).map((part, index) => [index > 0 && " · ", part]),
      ),
    ),
    h(
      "div.demand",
      h("div", `${count(waiting)} waiting`, running > 0 && h("span.muted", `, ${count(running)} running`)),
      h("div.muted", { title: "What its next task asks for" }, request(size)),
    ),
    h("div.cause", badge(cause), why && h("p.muted", { title: why.message }, why.message)),
  );
}

function request({ slots, areCores, memory, gpus, members }) {
  const asked = amounts({ [areCores ? "cores" : "slots"]: slots, memory, gpus });
  return members ? `gang of ${count(members)} · ${asked}` : asked;
}
