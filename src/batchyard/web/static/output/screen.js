// Turns a process's bytes into lines of styled text. xterm.js is the terminal, but does not draw: its own drawing
// needs inline styles, which our policy forbids, and the browser's text can be selected, wrapped and read aloud.
const COLUMNS = 500;
// How far up a program can go to draw again.
const ROWS = 50;
const NEWLINE = 10;
// Ends an escape code that was left open, which would otherwise swallow the rest of the log.
const CANCEL = "\x18";
// A log is a record, so nothing may clear it, scroll it or swap it for another screen. Some of these also take a count
// that could keep the page busy for minutes.
const IGNORED = [..."HfdrSTLMIZbhl"].map((final) => ({ final }));
const IGNORED_MODES = [..."hlJ"].map((final) => ({ prefix: "?", final }));
const FLAGS = { bold: "isBold", dim: "isDim", italic: "isItalic", underline: "isUnderline", struck: "isStrikethrough" };

let lastKey = 0;

/** Only a page that shows output loads the library. */
export async function openScreen() {
  const { Terminal } = await import("../vendor/xterm/xterm-headless.js");
  const options = { cols: COLUMNS, rows: ROWS, scrollback: 1, convertEol: true, logLevel: "off" };
  return new Screen(new Terminal({ ...options, allowProposedApi: true }));
}

/** A line is {key, offset, text, runs}, where `offset` is that of its first byte, and a run is {text, look}. */
class Screen {
  #terminal;
  #decoder = new TextDecoder();
  #offset = 0;
  // The key and offset of each row that is on the screen and has been reached.
  #places = [];
  #scrolledOff = [];

  constructor(terminal) {
    this.#terminal = terminal;
    const { parser } = terminal;
    for (const code of [...IGNORED, ...IGNORED_MODES]) parser.registerCsiHandler(code, () => true);
    parser.registerCsiHandler({ final: "J" }, ([mode]) => mode > 0);
    for (const code of [{ final: "c" }, { intermediates: "#", final: "8" }]) parser.registerEscHandler(code, () => true);
    terminal.onScroll(() => {
      this.#reach(ROWS - 1);
      this.#addRow(this.#scrolledOff, 0, this.#places.shift());
    });
  }

  /** Returns the lines that can no longer change, each of them once, and those that still can. */
  async write(bytes, start) {
    const terminal = this.#terminal;
    const reachCursor = () => this.#reach(terminal.buffer.active.cursorY);
    for (let from = 0; from < bytes.length; ) {
      const to = bytes.indexOf(NEWLINE, from) + 1 || bytes.length;
      const text = this.#decoder.decode(bytes.subarray(from, to), { stream: true });
      const offset = start + from;
      terminal.write("", () => {
        this.#offset = offset;
        reachCursor();
      });
      terminal.write(text.replace("\n", `${CANCEL}\n`));
      from = to;
    }
    await new Promise((resolve) => terminal.write("", resolve));
    const buffer = terminal.buffer.active;
    const isSplit = buffer.getLine(buffer.baseY).isWrapped && this.#scrolledOff.at(-1)?.text.length < COLUMNS * ROWS;
    const settled = this.#scrolledOff.splice(0, this.#scrolledOff.length - (isSplit ? 1 : 0));
    const open = structuredClone(this.#scrolledOff);
    for (let row = ROWS - 1; row >= this.#places.length; row--) {
      if (buffer.getLine(buffer.baseY + row).translateToString(true)) this.#reach(row);
    }
    this.#places.forEach((place, row) => this.#addRow(open, buffer.baseY + row, place));
    return { settled, open };
  }

  #reach(row) {
    while (this.#places.length <= row) this.#places.push({ key: ++lastKey, offset: this.#offset });
  }

  /** A row that the terminal wrapped goes on its line, so that the page can wrap it to its own width. */
  #addRow(lines, index, place) {
    const buffer = this.#terminal.buffer.active;
    const row = buffer.getLine(index);
    if (!(row.isWrapped && lines.length)) lines.push({ ...place, text: "", runs: [] });
    const line = lines.at(-1);
    const cell = buffer.getNullCell();
    let left = row.translateToString(true).length;
    for (let column = 0; left > 0 && column < COLUMNS; column += cell.getWidth() || 1) {
      row.getCell(column, cell);
      const text = cell.getChars() || " ";
      const look = cell.isAttributeDefault() ? null : lookOf(cell);
      const run = line.runs.at(-1);
      if (run && run.look?.id === look?.id) run.text += text;
      else line.runs.push({ text, look });
      line.text += text;
      left -= text.length;
    }
  }
}

function lookOf(cell) {
  let ink = colour(cell.getFgColor(), cell.isFgPalette(), cell.isFgRGB());
  let paper = colour(cell.getBgColor(), cell.isBgPalette(), cell.isBgRGB());
  if (cell.isInverse()) [ink, paper] = [paper, ink ?? "var(--text)"];
  const flags = Object.keys(FLAGS).filter((flag) => cell[FLAGS[flag]]());
  const classes = [...flags, paper ? "filled" : ink && "inked"].filter(Boolean).join(" ");
  return { id: `${classes} ${ink} ${paper}`, class: classes, style: { "--ink": ink, "--paper": paper } };
}

function colour(value, isPalette, isRgb) {
  if (isRgb) return `#${value.toString(16).padStart(6, "0")}`;
  if (!isPalette) return null;
  if (value < 16) return `var(--ansi-${value === 8 ? 8 : value % 8})`;
  if (value >= 232) return `rgb(${Array(3).fill(8 + 10 * (value - 232))})`;
  const levels = [36, 6, 1].map((unit) => Math.floor((value - 16) / unit) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}
