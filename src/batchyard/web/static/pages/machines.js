// The machines, up or down, with what their tasks hold.
import { links } from "../address.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, card, command, empty, loaded, table } from "../parts/basics.js";
import { use } from "../sources.js";

const COLUMNS = {
  Host: "",
  State: "",
  Cores: "number",
  "Memory, GiB": "number",
  GPUs: "number",
  Pools: "wide",
  "Limits by": "",
};
const TONES = { up: "good", down: "bad", silent: "wary", unreachable: "wary", leaving: "wary" };
const GIB = 2 ** 30;

export const machinesPage = () => [
  h("h1.unseen", "Machines"),
  card(
    "Machines",
    h("span.aside", "reserved / in all"),
    loaded(use("machines", "machines", { every: 5000 }), ({ value }) =>
      value.length
        ? table(COLUMNS, value.map(machineRow))
        : empty("No machine has joined", "This prints the line that joins one.", command("batchyard join-command")),
    ),
  ),
];

const share = (held, all) => (all ? `${count(+held.toFixed(2))} / ${count(+all.toFixed(1))}` : "");

function machineRow({ machine, host, hostname, address, state, cores, memory, gpus, reserved, nodes, ...rest }) {
  const pools = [...new Set(nodes.map((node) => node.poolId))];
  return [
    machine ?? host,
    [hostname, h("span.aside", address)],
    badge(state, TONES[state]),
    share(reserved.cores, cores),
    share(reserved.memory / GIB, memory / GIB),
    share(reserved.gpus, gpus),
    pools.map((id, index) => [index > 0 && ", ", h("a", { href: links.pool(id) }, id)]),
    rest.memoryEnforcement,
  ];
}
