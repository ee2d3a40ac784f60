// The stretch of a log that the page holds. It grows at either end, and lets go of the other, so a log may be of any size.
import { get, withQuery } from "../api.js";
import { count } from "../format.js";
import { openScreen } from "./screen.js";

const MOST_LINES = 3000;
const MOST_CHARACTERS = 1_000_000;

export class Stretch {
  start = 0;
  end = 0;
  size = 0;
  problem = null;
  onAnswer = () => {};
  #settled = [];
  #open = [];
  #screen = null;

  constructor(route, query) {
    this.address = (more, suffix = "") => withQuery(route + suffix, { ...query, ...more });
  }

  get lines() {
    return [...this.#settled, ...this.#open];
  }

  /** Starts anew from an offset, or else at the end. */
  async open(from) {
    const piece = await this.#fetch({ from });
    if (!piece) return;
    if (!piece.bytes.length && piece.start > 0 && from != null) return this.open();
    [this.#settled, this.#open, this.#screen] = [[], [], null];
    this.start = this.end = piece.start;
    await this.#append(piece);
  }

  /** Learns the log's size, and takes the next piece unless that would push out the line at the offset `keep`. */
  async later(keep = Infinity) {
    if (!this.end) return this.open();
    const piece = await this.#fetch({ from: this.end });
    if (!piece) return;
    if (this.size < this.end) return this.open();
    await this.#append(piece);
    const excess = Math.min(surplus(this.lines), this.#settled.length - 1);
    let cut = Math.max(0, Math.min(excess, this.#settled.findLastIndex(({ offset }) => offset <= keep)));
    while (cut > 0 && this.#settled[cut].offset === this.#settled[cut - 1].offset) cut--;
    if (cut > 0) {
      this.#settled.splice(0, cut);
      this.start = this.#settled[0].offset;
    }
  }

  /** Learns only the log's size. */
  async measure() {
    await this.#fetch({ before: 0 });
  }

  get isFull() {
    return surplus(this.lines) > 0;
  }

  async earlier() {
    const piece = await this.#fetch({ before: this.start });
    if (!piece) return;
    const { settled, open } = await (await openScreen()).write(piece.bytes, piece.start);
    const end = piece.start + piece.bytes.length;
    // A piece that ends within a progress bar has only an old drawing of the line that follows it.
    const unfinished = piece.bytes.subarray(piece.bytes.lastIndexOf(10) + 1);
    if (end === this.start && unfinished.includes(13)) open.pop();
    const added = [...settled, ...open, ...gap(end, this.start)];
    this.#settled.unshift(...added);
    this.start = piece.start;
    const lines = this.lines;
    const kept = Math.max(lines.length - surplus(lines.toReversed()), added.length + 1);
    const cut = lines.findIndex((line, index) => index >= kept && line.offset > lines[index - 1].offset);
    if (cut > 0) [this.#settled, this.#open, this.#screen, this.end] = [lines.slice(0, cut), [], null, lines[cut].offset];
  }

  async #append({ start, bytes }) {
    if (start > this.end) {
      [this.#settled, this.#open, this.#screen] = [[...this.lines, ...gap(this.end, start)], [], null];
    }
    if (bytes.length) {
      this.#screen ??= await openScreen();
      const { settled, open } = await this.#screen.write(bytes, start);
      [this.#settled, this.#open] = [[...this.#settled, ...settled], open];
    }
    this.end = start + bytes.length;
  }

  async #fetch(range) {
    const { start, data, size, problem } = await get(this.address(range));
    this.onAnswer();
    this.problem = problem;
    if (problem) return null;
    this.size = size;
    return { start, bytes: Uint8Array.from(atob(data), (character) => character.charCodeAt(0)) };
  }
}

/** How many of the first lines are too many. */
function surplus(lines) {
  let characters = 0;
  const tooLong = lines.findLastIndex(({ text }) => (characters += text.length) > MOST_CHARACTERS);
  return Math.max(tooLong + 1, lines.length - MOST_LINES);
}

function gap(start, end) {
  const text = `${count(end - start)} bytes are missing here. Only their machine had them, and it is away or gone.`;
  return start < end ? [{ key: `gap ${start}`, offset: start, text, runs: [{ text, look: { class: "gap" } }] }] : [];
}
