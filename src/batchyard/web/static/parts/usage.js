// A try's CPU, memory and GPU over time. The charts share their time axis, and the pointer reads them all at once.
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, duration } from "../format.js";
import { use } from "../sources.js";
import { card, empty } from "./basics.js";

const WIDTH = 1000;
const HEIGHT = 100;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const MOST_TICKS = 4;

const cores = (number) => `${+number.toFixed(2)} ${+number.toFixed(2) === 1 ? "core" : "cores"}`;
const percent = (share) => `${Math.round(share * 100)}%`;
// A rate is a little over a whole number by the error of its sample, which should not double the scale.
const wholeAbove = (rate) => Math.max(1, Math.ceil(rate - 0.1));
const roundAbove = (size) => [1, 1.5, 2].map((f) => f * 2 ** Math.floor(Math.log2(size || 2 ** 20))).find((t) => t > size);

const SERIES = [
  { name: "cores", title: "CPU", words: cores, top: wholeAbove, isRate: true },
  { name: "memory", title: "Memory", words: bytes, top: roundAbove },
  { name: "gpuBusy", title: "GPU", words: percent, top: wholeAbove, isRate: true },
  { name: "gpuMemory", title: "GPU memory", words: bytes, top: roundAbove },
];

/** `run` is {job, task, rank, number, isRunning}. A try that was too short for a history gets no card. */
export function usage(title, { job, task, rank, number, isRunning }) {
  const address = withQuery(path`jobs/${job}/tasks/${task}/history`, { try: number, rank });
  const history = use("history", address, { every: isRunning && 2000 }).data;
  const note = history && !history.isCurrent && "Its machine does not answer. This is what it last sent.";
  if (!history?.ends.length) {
    return isRunning && card(title, null, h("div.charts", empty(note || "The charts begin after a few seconds")));
  }
  const drawn = SERIES.filter(({ name }) => history[name].some((value) => value !== null));
  const point = (event) => read(event.currentTarget, history, drawn, event);
  const leave = (event) => read(event.currentTarget, history, drawn, null);
  return card(
    title,
    note && h("span.state.wary", note),
    h(
      "div.charts",
      { onpointermove: point, onpointerdown: point, onpointerleave: leave },
      drawn.map((series) => chart(history, series, isRunning && history.isCurrent)),
    ),
  );
}

function chart(history, { name, title, words, top, isRate }, isLive) {
  const values = history[name];
  const known = values.filter((value) => value !== null);
  const peak = Math.max(...known);
  const figures = [
    isLive && values.at(-1) !== null && `now ${words(values.at(-1))}`,
    isRate && `mean ${words(mean(history, values))}`,
    `${isRate ? "highest" : "highest sample"} ${words(peak)}`,
  ].filter(Boolean);
  const { line, area } = outline(history, values, top(peak));
  return h(
    "figure.chart",
    { key: name, class: name, "aria-label": title },
    h("figcaption", h("strong", title), h("span.figures", figures.join(" · "))),
    h(
      "div.plot",
      h("span.scale", words(top(peak))),
      h(
        "svg",
        { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
        h("path.under", { d: area }),
        h("path.over", { d: line }),
      ),
      h("i.cursor"),
    ),
    ticks(history.ends.at(-1)),
  );
}

function mean({ start, ends }, values) {
  let total = 0;
  let seconds = 0;
  values.forEach((value, index) => {
    const length = value === null ? 0 : ends[index] - (ends[index - 1] ?? start);
    total += value * length;
    seconds += length;
  });
  return seconds && total / seconds;
}

/** A figure holds for its whole interval, so the line goes in steps. It breaks where one is missing. */
function outline({ start, ends }, values, top) {
  const x = (seconds) => ((seconds / ends.at(-1)) * WIDTH).toFixed(1);
  let line = "";
  let area = "";
  values.forEach((value, index) => {
    if (value === null) return;
    const y = (HEIGHT * (1 - Math.min(value / top, 1))).toFixed(1);
    const from = x(ends[index - 1] ?? start);
    const isFirst = (values[index - 1] ?? null) === null;
    const step = `V${y}H${x(ends[index])}`;
    line += (isFirst ? `M${from} ${y}` : "") + step;
    area += (isFirst ? `M${from} ${HEIGHT}` : "") + step + ((values[index + 1] ?? null) === null ? `V${HEIGHT}Z` : "");
  });
  return { line, area };
}

function ticks(length) {
  const step = STEPS.find((each) => length / each <= MOST_TICKS) ?? Math.ceil(length / MOST_TICKS / 86400) * 86400;
  // One that is close to the end would have no room for its label.
  const times = Array.from({ length: Math.floor((length * 0.88) / step) + 1 }, (_, index) => index * step);
  const tick = (time) => h("span", { style: { left: `${(time / length) * 100}%` } }, time ? duration(time * 1000) : "0");
  return h("div.ticks", { "aria-hidden": "true" }, times.map(tick));
}

/** Shows the figures under the pointer. They are no state to come back to, so they bypass the page's description. */
function read(charts, history, drawn, event) {
  const plot = event?.target.closest(".plot")?.getBoundingClientRect();
  const share = plot ? Math.min(Math.max((event.clientX - plot.left) / plot.width, 0), 1) : 0;
  const index = history.ends.findIndex((end) => end >= share * history.ends.at(-1));
  charts.toggleAttribute("data-pointed", Boolean(plot));
  charts.style.setProperty("--pointer", `${share * 100}%`);
  charts.querySelectorAll("figcaption").forEach((caption, position) => {
    const { name, words } = drawn[position];
    const value = history[name][index];
    const time = duration(Math.round(history.ends[index]) * 1000);
    caption.dataset.reading = `${value === null ? "unknown" : words(value)} at ${time}`;
  });
}
