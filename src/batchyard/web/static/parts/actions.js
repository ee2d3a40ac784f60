// Cancel and retry. The server says which can be done, and what each would stop or start.
import { get, path, post } from "../api.js";
import { confirmThen } from "../dialogs.js";
import { h } from "../dom.js";
import { use } from "../sources.js";

/** The buttons for a job, or for one of its tasks. */
export function actions(job, task) {
  const [noun, place] = task == null ? ["job", path`jobs/${job}`] : ["task", path`jobs/${job}/tasks/${task}`];
  const offered = use("actions", `${place}/actions`).data ?? {};
  const button = (name, key, request) => {
    const look = async () => (await get(`${place}/actions`))[name];
    const onclick = () => confirmThen({ ...request, effect: offered[name], look });
    return offered[name] && h("button", { key, "aria-keyshortcuts": key, onclick }, request.verb);
  };
  return [
    button("retry", "r", {
      verb: `Retry ${noun}`,
      act: () => post(path`jobs/${job}/retry`, task == null ? {} : { taskIds: [task] }),
    }),
    button("cancel", "c", {
      verb: `Cancel ${noun}`,
      isHarmful: true,
      act: () => post(`${place}/terminate`, task == null ? { terminateReason: "Cancelled" } : {}),
    }),
  ];
}
