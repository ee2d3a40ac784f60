// Every pool as a map of its nodes.
import { links } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { card, empty, loaded, skipPager } from "../parts/basics.js";
import { poolMap, poolSummary } from "../parts/poolmap.js";
import { use } from "../sources.js";

const MOST_NODES_IN_HALF = 12;

export const poolsPage = ({ skip }) => [h("h1.unseen", "Pools"), poolCards(skip)];

export function poolCards(skip) {
  // Reservations, and agents that fall silent, raise no event.
  const source = use("pools", withQuery("pools", { skip }), { every: 5000, subject: "pools" });
  return loaded(source, ({ value, total, size }) =>
    total
      ? [h("div.pools", value.map(poolCard)), skipPager("Pools", "skip", skip, size, total)]
      : card("Pools", null, empty("No pools", "A pool shows here as its nodes, with each slot in its job's colour.")),
  );
}

function poolCard(pool) {
  const title = h("h2", h("a.name", { href: links.pool(pool.id) }, pool.id));
  const isBroad = pool.nodes.length > MOST_NODES_IN_HALF;
  const props = { key: pool.id, class: isBroad && "broad", "aria-label": `Pool ${pool.id}` };
  return h("section.card", props, h("header", title, poolSummary(pool)), poolMap(pool));
}
