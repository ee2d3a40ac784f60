// The machines, up or down, with what their tasks hold and use.
import { links } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { card, command, empty, loaded, skipPager } from "../parts/basics.js";
import { machineList, useReadings } from "../parts/machine.js";
import { use } from "../sources.js";

export const useMachines = (query) => ({
  source: use("machines", withQuery("machines", query), { every: 5000, subject: "machines" }),
  readings: useReadings(query),
});

export function machinesPage({ skip }) {
  const pager = ({ size, total }) => skipPager("Machines", "skip", skip, size, total);
  return [h("h1.unseen", "Machines"), machinesCard(useMachines({ skip }), { details, footer: pager })];
}

export function machinesCard({ source, readings }, { details, link, footer }) {
  const { total, takingWork } = source.data ?? {};
  return card(
    "Machines",
    [total > 1 && h("span.muted", `${count(takingWork)} of ${count(total)} take work`), link],
    loaded(source, (data) =>
      data.total
        ? [machineList(data.value, readings, details), footer?.(data)]
        : empty("No machine has joined", "This prints the line that joins one.", command("batchyard join-command")),
    ),
  );
}

function details({ pools, memoryEnforcement, saveFailure }, reading) {
  const link = (id, index) => [index > 0 && ", ", h("a", { href: links.pool(id) }, id)];
  return [
    reading?.gpus.length > 0 && h("ul.devices.below", reading.gpus.map(gpu)),
    h(
      "p.muted.below",
      pools.length ? ["Pools: ", pools.map(link), "."] : "It is in no pool.",
      memoryEnforcement && ` Memory limits are enforced by ${memoryEnforcement}.`,
    ),
    saveFailure && h("p.note.bad.below", saveFailure),
  ];
}

function gpu({ id, name, reserved, busy, memory, totalMemory }) {
  const percent = (share) => `${Math.round(100 * share)}%`;
  const facts = [
    name,
    reserved ? `${percent(reserved)} reserved` : "not reserved",
    busy != null && `${percent(busy)} busy`,
    memory != null && totalMemory && `${bytes(memory)} of ${bytes(totalMemory)}`,
  ];
  const parts = facts.filter(Boolean).map((fact) => [" · ", h("span", fact)]);
  return h("li", { key: id }, h("strong", `GPU ${id}`), parts);
}
