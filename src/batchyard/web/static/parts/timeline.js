// A job's timeline: a lane for each node, with preparation, every try of its tasks, and release.
import { adjust, links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, duration, moment, plural } from "../format.js";
import { use } from "../sources.js";
import { button, card, loaded, skipPager } from "./basics.js";

const SECOND = 1000;
const TICK_STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500].concat(
  [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400].map((step) => step * SECOND),
);
const MOST_TICKS = 8;
// In pixels: the height that the lanes aim for together, and the limits for one row of a lane.
const HEIGHT = 360;
const ROW = { least: 4, most: 20, labelled: 14 };
const LEAST_DRAG = 6;
// A longer id is cut short rather than left out.
const LEAST_LETTERS = 8;

export function timeline(job, options, isBusy) {
  const query = { from: options.from, to: options.to, skip: options.lanes };
  const address = withQuery(path`jobs/${job.id}/timeline`, query);
  const source = use("timeline", address, { every: isBusy && SECOND, subject: job.id });
  const span = source.data && spanOf(source.data, options);
  const tools = span && h(
    "div.actions",
    h("span.muted.timeline-caption", caption(source.data, span)),
    button("Zoom in", () => zoom(span, 0.25, 0.75), { title: "Or drag across the lanes" }),
    options.from && [
      button("Earlier", () => zoom(span, -0.5, 0.5)),
      button("Later", () => zoom(span, 0.5, 1.5)),
    ],
    button("Show all", options.from && (() => adjust({ from: null, to: null }))),
  );
  const nothing = h("p.muted", "Nothing has run yet.");
  return card(
    "Timeline",
    tools,
    loaded(source, (data) => [
      span ? [chart(job, data, span), legend(data)] : nothing,
      skipPager("Nodes", "lanes", options.lanes, data.size, data.total),
    ]),
  );
}

function caption(data, span) {
  const summed = data.summed ? ", summed: zoom in to see each" : "";
  return `${plural(data.runs, "run")} in ${duration(span.length)} from ${moment(span.start)}${summed}`;
}

function spanOf(data, { from, to }) {
  const all = data.lanes.flatMap((lane) => [...lane.phases, ...lane.runs]).concat(data.summed ?? []);
  if (!all.length && !from) return null;
  const start = Number(from ?? Math.min(...all.map((run) => run.start)));
  const end = Number(to ?? Math.max(...all.map((run) => run.end ?? data.now)));
  const length = Math.max(end - start, 1);
  return { start, length, share: (time) => ((time ?? data.now) - start) / length };
}

function zoom({ start, length }, first, last) {
  adjust({ from: Math.floor(start + first * length), to: Math.ceil(start + last * length) });
}

function chart(job, data, span) {
  const pool = job.executionInfo.poolId;
  const lanes = data.lanes.map((lane) => ({ ...lane, ...stack(lane.runs) }));
  const rows = lanes.reduce((total, lane) => total + lane.rows, 0);
  const row = Math.min(Math.max(Math.floor(HEIGHT / rows), ROW.least), ROW.most);
  const peak = Math.max(1, ...lanes.flatMap((lane) => lane.busy ?? []));
  const step = TICK_STEPS.find((step) => span.length / step <= MOST_TICKS) ?? span.length / MOST_TICKS;
  const tick = (_, index) =>
    h("span", { style: { left: percent((index * step) / span.length) } }, index ? duration(index * step) : "0");
  const retried = new Set(lanes.flatMap(({ runs }) => runs.filter((run) => run.try > 1).map((run) => run.taskId)));
  const lane = (lane) =>
    h(
      "div.lane",
      { key: lane.nodeId, style: { "--rows": lane.rows } },
      h("a", { href: links.pool(pool, lane.nodeId), title: lane.nodeId, "data-item": true }, lane.nodeId),
      h(
        "div.track",
        data.summed && load(lane, data.summed, span, peak),
        lane.phases.map((phase) => phaseBar(job.id, lane.nodeId, phase, span)),
        lane.placed.map((run) => runBar(job.id, run, span, row >= ROW.labelled, retried.has(run.taskId))),
      ),
    );
  return h(
    "div.timeline",
    {
      class: data.summed && "summed",
      style: { "--row": `${row}px` },
      "data-group": true,
      onpointerdown: (event) => drag(event, span),
    },
    h(
      "div.axis",
      { "aria-hidden": "true" },
      Array.from({ length: Math.floor((0.96 * span.length) / step) + 1 }, tick),
      h("i.brush"),
    ),
    lanes.map(lane),
  );
}

/** Nodes do not number their slots, so each run is given the first rows that were free at its start. */
function stack(runs) {
  const freeFrom = [];
  const placed = runs.map((run) => {
    const height = Math.min(run.slots, 8);
    let row = 0;
    while (freeFrom.slice(row, row + height).some((time) => time > run.start)) row += 1;
    for (let index = row; index < row + height; index += 1) freeFrom[index] = run.end ?? Infinity;
    return { ...run, row, height };
  });
  return { placed, rows: Math.max(freeFrom.length, 1) };
}

const percent = (share) => `${(100 * share).toFixed(3)}%`;

function bar(run, span, { name, suffix = "", isLabelled, style, ...props }) {
  const [left, right] = [Math.max(span.share(run.start), 0), Math.min(span.share(run.end), 1)];
  const took = duration((span.share(run.end) - span.share(run.start)) * span.length);
  const label = `${name}${suffix}: ${run.status.words}${run.isCulprit ? ", at fault" : ""}, ${took}`;
  const hasRoom = isLabelled && right - left > 0.008 + 0.0062 * (Math.min(name.length, LEAST_LETTERS) + suffix.length);
  const place = { left: percent(left), width: percent(right - left), ...style };
  const described = { title: label, "aria-label": label, draggable: "false", "data-item": true };
  const text = [h("span", name), suffix && h("span.suffix", suffix)];
  const look = { class: `${props.class} ${run.status.result}`, style: place };
  return right >= left && h("a.bar", { ...props, ...described, ...look }, hasRoom && text);
}

function phaseBar(job, node, run, span) {
  const { phase } = run;
  const href = links.jobNode(job, node, phase);
  return bar(run, span, { key: phase, class: phase, name: phase, isLabelled: true, href });
}

function runBar(job, run, span, isLabelled, isRetried) {
  const suffix = `${run.rank === null ? "" : ` #${run.rank}`}${isRetried && run.try ? `, try ${run.try}` : ""}`;
  const style = { "--at": run.row, "--height": run.height };
  const href = withQuery(links.task(job, run.taskId), { try: isRetried || run.end ? run.try : null, rank: run.rank });
  const kind = run.isCulprit === false ? "task bystander" : "task";
  const key = [run.taskId, run.rank, run.try].join("/");
  return bar(run, span, { key, class: kind, name: run.taskId, suffix, isLabelled, href, style });
}

/** Slots in use as an area, and a mark under each step in which a try failed. */
function load({ busy, failures }, summed, span, peak) {
  const area = `M0 1${busy.map((slots) => `V${(1 - slots / peak).toFixed(3)}h1`).join("")}V1Z`;
  const marks = failures.map((failed, index) => (failed ? `M${index} 1v-.4h1v.4Z` : "")).join("");
  const style = { left: percent(span.share(summed.start)), width: percent((summed.end - summed.start) / span.length) };
  const label = `At most ${count(Math.max(...busy))} slots in use`;
  const props = {
    viewBox: `0 0 ${busy.length} 1`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
    style,
  };
  return h("svg", props, h("path.area", { d: area }), h("path.marks", { d: marks }));
}

function drag(down, span) {
  if (down.button !== 0 || down.pointerType === "touch") return;
  const brush = down.currentTarget.querySelector(".brush");
  const { left, width } = brush.parentElement.getBoundingClientRect();
  const share = ({ clientX }) => Math.min(Math.max((clientX - left) / width, 0), 1);
  const range = (event) => [share(down), share(event)].sort((a, b) => a - b);
  const gesture = new AbortController();
  const chart = down.currentTarget;
  let isDrag = false;

  function move(event) {
    if (!(isDrag ||= Math.abs(event.clientX - down.clientX) >= LEAST_DRAG)) return;
    // With the pointer captured, letting go is no click on a bar.
    chart.setPointerCapture(event.pointerId);
    const [first, last] = range(event);
    Object.assign(brush.style, { left: percent(first), width: percent(last - first) });
  }
  function finish(event) {
    gesture.abort();
    brush.style.width = 0;
    if (isDrag && event.type === "pointerup") zoom(span, ...range(event));
  }
  for (const [type, listener] of [
    ["pointermove", move],
    ["pointerup", finish],
    ["pointercancel", finish],
  ]) {
    addEventListener(type, listener, { signal: gesture.signal });
  }
}

/** Only of what is drawn. */
function legend({ lanes, summed }) {
  const kinds = new Map(summed ? [["load", "slots in use"]] : []);
  for (const { phases, runs, failures } of lanes) {
    for (const { phase, status } of phases) {
      kinds.set(...(["running", "succeeded"].includes(status.result) ? [phase, phase] : [status.result, status.words]));
    }
    for (const { status, isCulprit } of runs) {
      kinds.set(...(isCulprit === false ? ["bystander", "ended with its gang"] : [status.result, status.words]));
    }
    if (failures?.some(Boolean)) kinds.set("failed", "failed");
  }
  return h(
    "div.legend",
    [...kinds].sort().map(([kind, label]) => h("span", { key: kind }, h("i.swatch", { class: kind }), label)),
  );
}
