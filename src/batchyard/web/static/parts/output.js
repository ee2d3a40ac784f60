// The card that shows standard output or error as a terminal would.
import { adjust } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { Viewer } from "../output/viewer.js";
import { use } from "../sources.js";
import { card, choices, empty, loaded } from "./basics.js";

const STREAMS = [
  ["stdout", "stdout"],
  ["stderr", "stderr"],
];

/**
 * `run` is {poolId, nodeId, directory, isRunning, try, log}, where `try` differs whenever the files were made anew.
 * `log` is {job, task, rank, number} or {job, step}. A start task has none, and is read on its node.
 */
export function output(title, run, { stream = "stdout" }) {
  const tools = h(
    "div.actions",
    choices("Stream", STREAMS, stream, (stream) => adjust({ stream })),
  );
  if (!run) return card(title, tools, empty("No output yet", "It appears here as soon as there is some."));
  const route = path`pools/${run.poolId}/nodes/${run.nodeId}/output`;
  const query = { ...run.log, directory: run.directory, stream };
  // A try's start time is corrected when its agent reports, so a number names it better.
  const address = withQuery(route, { ...query, try: run.log?.number ? null : run.try });
  const load = async (_, viewer = new Viewer(route, query, namesOf(run, stream))) => {
    viewer.isRunning = run.isRunning;
    await viewer.refresh();
    return viewer;
  };
  const source = use("output", address, { every: run.isRunning && 500, load });
  return card(
    title,
    tools,
    loaded(source, (viewer) => h("div.viewer", { key: address, around: (root) => viewer.attach(root) })),
  );
}

function namesOf({ nodeId, log = {} }, stream) {
  const { job, task, step = "start", rank, number } = log;
  const part = task ? [rank != null && `rank${rank}`, number && `try${number}`] : [step, nodeId];
  const place = [...part, stream].filter(Boolean).join(".");
  return { stream, place, file: [job, task, place, "txt"].filter(Boolean).join(".") };
}
