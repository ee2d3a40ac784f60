// Numbers and times in words.
export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${+seconds.toFixed(2)} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return twoUnits(whole, 60, "min", "s");
  if (whole < 86400) return twoUnits(Math.floor(whole / 60), 60, "h", "min");
  return twoUnits(Math.floor(whole / 3600), 24, "d", "h");
}

function twoUnits(amount, ratio, large, small) {
  return `${Math.floor(amount / ratio)} ${large}${amount % ratio ? ` ${amount % ratio} ${small}` : ""}`;
}

/** From a start to an end, or to now. */
export const elapsed = (start, end) => (start ? duration((end ? new Date(end) : Date.now()) - new Date(start)) : "");

// Making a format costs far more than using it.
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });

export function moment(time) {
  if (!time) return "";
  const date = new Date(time);
  const clock = CLOCK.format(date);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? clock : `${DAY.format(date)} ${clock}`;
}

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), SIZE_UNITS.length - 1);
  const amount = size / 1024 ** power;
  return `${+amount.toFixed(amount < 10 ? 1 : 0)} ${SIZE_UNITS[power]}`;
}
