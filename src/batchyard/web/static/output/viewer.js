// Shows one log, and keeps the reader's place in it. It draws itself, so the page's own updates cost it nothing.
import { adjust, here } from "../address.js";
import { download, get } from "../api.js";
import { h, patch } from "../dom.js";
import { count } from "../format.js";
import { button } from "../parts/basics.js";
import { Stretch } from "./stretch.js";

// Further behind than so many bytes, following skips to the end.
const FAR_BEHIND = 256 * 1024;
// Within so many pixels of either end of what is held, more is fetched.
const NEAR = 600;
// A gigabyte of progress bars makes one line, so only so many reads follow one another unasked.
const MOST_UNASKED = 8;
const MOST_MATCHES = 1000;
const PAUSE = 250;

export class Viewer {
  #log;
  #names;
  #root;
  #turn = Promise.resolve();
  #waiting = 0;
  #drawn = new Map();
  #isOpen = false;
  #follows = true;
  // The offset of a line to bring into view at the next drawing.
  #goal = null;
  #scrollTop = 0;
  #search = { text: "", matches: [], index: -1 };
  #unasked = 0;
  #fault = null;
  #timers = {};
  isRunning = false;

  /** `names` are {stream, file, place}, where `place` tells this log's place in an address from another's. */
  constructor(route, query, names) {
    this.#log = new Stretch(route, query);
    this.#names = names;
  }

  attach(root) {
    if (root === this.#root) return;
    this.#root = root;
    this.#draw();
  }

  /** Takes in what has been written since. It is done once the server answers, as a slow source is asked less often. */
  refresh() {
    return new Promise((resolve, reject) => {
      const work = () => {
        this.#log.onAnswer = resolve;
        return this.#isOpen ? this.#readOn() : this.#open();
      };
      this.#inTurn(work).catch((error) => {
        reject(error);
        this.#fail(error);
      });
    });
  }

  async #readOn() {
    const [log, search] = [this.#log, this.#search];
    const { size } = log;
    await (!this.#follows && log.isFull ? log.measure() : log.later(this.#follows ? Infinity : this.#topOffset()));
    while (this.#follows && log.end < log.size && !log.problem) {
      await (log.size - log.end > FAR_BEHIND ? log.open() : log.later());
      if (this.isRunning) break;
    }
    if (search.text && (log.size !== size || search.hasFailed)) this.#searchOn(search, false);
  }

  async #open() {
    const { at = "", find = "" } = here().options;
    const [, place, offset] = at.match(/^(.*)-(\d{1,14})$/) ?? [];
    await (place === this.#names.place ? this.#load(Number(offset)) : this.#log.open());
    this.#isOpen = true;
    if (find) this.#find(find, false);
  }

  async #load(offset) {
    const log = this.#log;
    if (offset < log.start || offset >= log.end) {
      await log.open(offset);
      if (log.start > 0) await log.earlier();
    }
    [this.#follows, this.#goal, this.#unasked] = [false, offset, 0];
  }

  #inTurn(work) {
    this.#waiting++;
    const done = this.#turn.then(work).finally(() => this.#waiting--);
    this.#turn = done.catch(() => {});
    return done.then(() => {
      this.#fault = null;
      this.#draw();
    });
  }

  #act(work) {
    this.#inTurn(work).catch((error) => this.#fail(error));
  }

  #fail(error) {
    this.#fault = error.message;
    this.#draw();
  }

  #soon(name, action) {
    clearTimeout(this.#timers[name]);
    const { place } = here();
    this.#timers[name] = setTimeout(() => this.#root.isConnected && here().place === place && action(), PAUSE);
  }

  get #pane() {
    return this.#root?.querySelector("[role=log]");
  }

  #topLine() {
    const pane = this.#pane;
    return [...(pane?.children ?? [])].find((line) => line.offsetTop + line.offsetHeight > pane.scrollTop + 1);
  }

  #topOffset() {
    return Number(this.#topLine()?.dataset.offset ?? 0);
  }

  #scrolled() {
    const pane = this.#pane;
    if (!pane || pane.scrollTop === this.#scrollTop) return;
    [this.#scrollTop, this.#unasked] = [pane.scrollTop, 0];
    const isAtBottom = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 4;
    this.#follows = isAtBottom && this.#log.end >= this.#log.size;
    this.#notePlace();
  }

  #notePlace() {
    this.#soon("place", () => adjust({ at: this.#follows ? null : `${this.#names.place}-${this.#topOffset()}` }));
  }

  /** The read that the reader is about to need, if any. */
  #nextRead() {
    const [log, pane] = [this.#log, this.#pane];
    if (!pane?.isConnected) return null;
    if (log.start > 0 && pane.scrollTop < NEAR) return () => log.earlier();
    const isNearEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR;
    return !this.#follows && log.end < log.size && isNearEnd ? () => log.later(this.#topOffset()) : null;
  }

  #fill() {
    const read = !this.#waiting && !this.#fault && !this.#log.problem && this.#unasked < MOST_UNASKED && this.#nextRead();
    if (!read) return;
    this.#unasked++;
    this.#act(read);
  }

  #readMore() {
    this.#unasked = 0;
    this.#draw();
  }

  #goTo(offset) {
    this.#act(async () => {
      await this.#load(offset);
      this.#notePlace();
    });
  }

  #goToEnd() {
    this.#act(async () => {
      if (this.#log.end < this.#log.size) await this.#log.open();
      if (this.#pane?.contains(getSelection().anchorNode)) getSelection().removeAllRanges();
      [this.#follows, this.#goal] = [true, Infinity];
      this.#notePlace();
    });
  }

  #find(text, jumps) {
    this.#search = { text, matches: [], index: -1, next: 0, isWhole: true };
    if (text) this.#searchOn(this.#search, jumps);
    this.#draw();
  }

  /** The server searches, a few megabytes to a request, as the page holds only a part of the log. */
  async #searchOn(search, jumps) {
    search.hasMore = true;
    if (search.isBusy) return;
    Object.assign(search, { isBusy: true, hasFailed: false });
    try {
      while (search.hasMore && search.matches.length < MOST_MATCHES) {
        search.hasMore = false;
        const found = await get(this.#log.address({ text: search.text, from: search.next }, "/matches"));
        if (search !== this.#search || this.#root?.isConnected === false) return;
        if (found.problem) throw new Error(found.problem);
        const before = search.matches.filter((offset) => offset < search.next);
        search.matches = [...before, ...found.matches].slice(0, MOST_MATCHES);
        search.next = found.next;
        search.isWhole &&= found.isWhole;
        search.hasMore ||= found.hasMore;
        search.isDone ||= !found.hasMore;
        if (jumps && search.index < 0) this.#step(1);
        this.#draw();
      }
    } catch (error) {
      search.hasFailed = true;
      this.#fail(error);
    }
    search.isBusy = false;
  }

  #step(by) {
    const search = this.#search;
    if (!search.matches.length) return;
    search.index = (Math.max(search.index, by < 0 ? 0 : -1) + by + search.matches.length) % search.matches.length;
    this.#goTo(search.matches[search.index]);
  }

  #draw() {
    if (!this.#root) return;
    const { problem, lines } = this.#log;
    const { stream } = this.#names;
    if (!this.#isOpen) return patch(this.#root, [h("div.empty", { "aria-busy": "true" }, this.#fault ?? "Loading…")]);
    if (!lines.length) {
      const nothing = `Nothing has been written to ${stream}${this.isRunning ? " yet" : ""}`;
      return patch(this.#root, [h("div.empty", h("strong", problem ?? nothing))]);
    }
    // The event of a scroll comes only with the next frame.
    if (this.#goal === null) this.#scrolled();
    const pane = h("pre.terminal", {
      tabindex: 0,
      role: "log",
      "aria-live": "off",
      "aria-label": stream,
      around: (element) => this.#drawLines(element, lines),
      onscroll: () => {
        const followed = this.#follows;
        this.#scrolled();
        if (followed === this.#follows) this.#fill();
        else this.#draw();
      },
    });
    const trouble = this.#fault ?? problem;
    const isHeld = this.#unasked >= MOST_UNASKED && this.#nextRead();
    patch(this.#root, [
      this.#tools(),
      pane,
      isHeld && button("Show more", () => this.#readMore()),
      trouble && h("p.note.wary", { role: "status" }, trouble),
    ]);
    this.#fill();
  }

  #tools() {
    const search = this.#search;
    const isAtEnd = this.#follows && this.#log.end >= this.#log.size;
    const stepper = (by) => search.matches.length > 0 && (() => this.#step(by));
    const input = h("input", {
      type: "search",
      placeholder: "Find in the output",
      "aria-label": "Find in the output",
      spellcheck: "false",
      maxlength: 200,
      value: search.text,
      oninput: ({ target }) =>
        this.#soon("search", () => {
          adjust({ find: target.value });
          this.#find(target.value, true);
        }),
      onkeydown: (event) => {
        if (event.key !== "Enter") return;
        event.stopPropagation();
        if (event.target.value === search.text) this.#step(event.shiftKey ? -1 : 1);
      },
    });
    return h(
      "div.output-tools",
      input,
      search.text && [
        button("↑", stepper(-1), { "aria-label": "Previous match" }),
        button("↓", stepper(1), { "aria-label": "Next match" }),
        h("span.muted", { role: "status" }, tally(search)),
      ],
      h(
        "div.actions",
        button("Start", () => this.#goTo(0)),
        button(this.isRunning ? "Follow" : "End", () => this.#goToEnd(), { "aria-pressed": String(isAtEnd) }),
        button("Download", () => download(this.#log.address({}, "/download"), this.#names.file)),
      ),
    );
  }

  #drawLines(pane, lines) {
    const selection = getSelection();
    const isSelecting = !selection.isCollapsed && pane.contains(selection.anchorNode);
    const top = this.#topLine();
    const above = top && top.offsetTop - pane.scrollTop;
    const { text, matches, index } = this.#search;
    const lineAt = (offset) => {
      const first = lines.findLast((line) => line.offset <= offset)?.offset;
      return lines.find((line) => line.offset === first);
    };
    const current = matches[index] < this.#log.end && lineAt(matches[index]);
    // Most lines are as they were, and are not drawn again.
    const before = this.#drawn;
    this.#drawn = new Map(lines.map((line) => [line.key, { line, text }]));
    const row = (line) => {
      const last = before.get(line.key);
      const around = (element) => {
        if (last?.line !== line || last.text !== text || !element.firstChild) patch(element, [spans(line, text), "\n"]);
      };
      return h("span", { key: line.key, "data-offset": line.offset, "aria-current": line === current && "true", around });
    };
    patch(pane, lines.map(row));
    if (this.#goal !== null && this.#goal !== Infinity) {
      const line = lineAt(this.#goal) ?? lines[0];
      const margin = line === current ? pane.clientHeight / 3 : 0;
      pane.scrollTop = pane.children[lines.indexOf(line)].offsetTop - margin;
      if (this.#goal === 0) pane.scrollTop = 0;
    } else if (this.#follows && !isSelecting) pane.scrollTop = pane.scrollHeight;
    else if (top?.isConnected && top.offsetTop - pane.scrollTop !== above) pane.scrollTop = top.offsetTop - above;
    if (isSelecting && this.isRunning) this.#follows = false;
    [this.#goal, this.#scrollTop] = [null, pane.scrollTop];
  }
}

function tally({ matches, index, isDone, isWhole, hasFailed }) {
  if (hasFailed) return "The search failed";
  const isCut = matches.length >= MOST_MATCHES;
  if (!isDone && !isCut) return `Searching… ${count(matches.length)} so far`;
  const lines = `${count(matches.length)}${isCut ? "+" : ""} ${matches.length === 1 ? "line" : "lines"}`;
  const found = matches.length ? (index < 0 ? lines : `${count(index + 1)} of ${lines}`) : "Not found";
  return isWhole ? found : `${found}, but part of the log is missing`;
}

/** A line's runs, with marks on what is sought. A match may span several colours. */
function spans(line, sought) {
  const pattern = sought && new RegExp(sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const edges = sought ? [...line.text.matchAll(pattern)].flatMap((hit) => [hit.index, hit.index + hit[0].length]) : [];
  let [at, passed] = [0, 0];
  return line.runs.map(({ text, look }) => {
    const [start, end, parts] = [at, at + text.length, []];
    while (at < end) {
      while (edges[passed] <= at) passed++;
      const to = Math.min(edges[passed] ?? end, end);
      const part = text.slice(at - start, to - start);
      parts.push(passed % 2 ? h("mark", part) : part);
      at = to;
    }
    return look ? h("span", { class: look.class, style: look.style }, parts) : parts;
  });
}
