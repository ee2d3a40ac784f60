// Standard output or error as it grows. It follows the end, unless the reader has scrolled away or selected text.
import { adjust } from "../address.js";
import { get, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { use } from "../sources.js";
import { card, choices, empty, loaded } from "./basics.js";

const MOST_CHARACTERS = 300_000;
const MOST_CHUNKS = 1000;
const COLOUR_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

/**
 * `run` is {poolId, nodeId, directory, isRunning, try, log}, where `try` differs whenever the files were made anew,
 * and `log` is {job, task, rank} or {job, step}.
 */
export function output(title, run, { stream = "stdout" }) {
  const streams = [
    ["stdout", "stdout"],
    ["stderr", "stderr"],
  ];
  const tools = h(
    "div.actions",
    choices("Stream", streams, stream, (stream) => adjust({ stream })),
  );
  if (!run) return card(title, tools, empty("No output yet", "It appears here as soon as there is some."));
  const query = { ...run.log, directory: run.directory, stream, try: run.try };
  const address = withQuery(path`pools/${run.poolId}/nodes/${run.nodeId}/output`, query);
  const source = use("output", address, { every: run.isRunning && 500, load: readOn });
  return card(
    title,
    tools,
    loaded(source, (log) => {
      if (!log.chunks.length)
        return empty(log.problem ?? `Nothing has been written to ${stream}${run.isRunning ? " yet" : ""}`);
      const props = {
        key: log.address,
        tabindex: 0,
        role: "log",
        "aria-live": "off",
        "aria-label": stream,
        around: follow,
      };
      return [
        log.chunks[0].start > 0 && h("p.muted", "This is the end of it. ", h("code", "batchyard logs"), " gives all."),
        h(
          "pre.output",
          props,
          log.chunks.map(({ start, text }) => h("span", { key: start }, text)),
        ),
        log.problem && h("p.muted", log.problem),
      ];
    }),
  );
}

async function readOn(address, before) {
  const fresh = { address, end: 0, chunks: [], decoder: new TextDecoder() };
  let log = before?.address === address ? before : fresh;
  const { start, data, problem } = await get(`${address}&from=${log.end}`);
  if (problem) return { ...log, problem };
  if (start !== log.end) log = fresh;
  const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const text = plain(log.decoder.decode(bytes, { stream: true }));
  const chunks = text ? bounded([...log.chunks, { start, text }]) : log.chunks;
  return { ...log, problem, chunks, end: start + bytes.length };
}

/** Of a line that a progress bar has drawn over, the last drawing. One that is not finished gets a line to itself. */
function plain(text) {
  const lastDrawn = (line, index, lines) => {
    const drawn = line.split("\r").findLast(Boolean) ?? "";
    return index === lines.length - 1 && line.includes("\r") ? `${drawn}\n` : drawn;
  };
  return text.replace(COLOUR_CODES, "").split("\n").map(lastDrawn).join("\n");
}

function bounded(chunks) {
  let size = 0;
  const tooMuch = chunks.findLastIndex(({ text }) => (size += text.length) > MOST_CHARACTERS);
  return chunks.slice(tooMuch + 1).slice(-MOST_CHUNKS);
}

function follow(element, update) {
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && element.contains(selection.anchorNode);
  const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 4;
  update();
  if (isAtEnd && !isSelecting) element.scrollTop = element.scrollHeight;
}
