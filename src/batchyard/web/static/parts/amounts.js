// Cores, memory and GPUs in words.
import { bytes, count } from "../format.js";

export const figure = (number) => count(+number.toFixed(number < 1 ? 2 : 1));

const some = (number, noun) => number > 0 && `${figure(number)} ${noun}${figure(number) === "1" ? "" : "s"}`;

/** Leaves out what is absent or nothing. */
export const amounts = ({ tasks, slots, cores, memory, gpus }) =>
  [some(tasks, "task"), some(slots, "slot"), some(cores, "core"), memory > 0 && bytes(memory), some(gpus, "GPU")]
    .filter(Boolean)
    .join(" · ");
