// Modal dialogs: a confirmation, and the help.
import { h, patch } from "./dom.js";
import { SHORTCUTS } from "./keyboard.js";
import { refreshAll } from "./sources.js";

function open(label, view) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const draw = (state) => patch(dialog, [h("h2", label), view({ close: () => dialog.close(), draw, ...state })]);
  dialog.ariaLabel = label;
  dialog.onclose = () => dialog.remove();
  draw();
  dialog.showModal();
}

/** A refusal is shown in the dialog, which stays open. */
export function confirmThen({ question, consequence, verb, isHarmful, act }) {
  open(question, ({ close, draw, problem, isBusy }) => {
    async function proceed() {
      if (isBusy) return;
      draw({ isBusy: true });
      await act().then(close, (error) => draw({ problem: error.message }));
      refreshAll();
    }
    return [
      h("p", consequence),
      problem && h("p.note.bad", { role: "alert" }, problem),
      h(
        "div.actions",
        h("button", { onclick: close, autofocus: true }, "Go back"),
        h(isHarmful ? "button.harmful" : "button.primary", { onclick: proceed, "aria-busy": isBusy && "true" }, verb),
      ),
    ];
  });
}

export function showHelp() {
  const keys = [...SHORTCUTS, ["← →", "Among nodes, bars and rows"]];
  open("Keyboard", ({ close }) => [
    h(
      "dl.keys",
      keys.map(([key, meaning]) => h("div", h("dt", h("kbd", key)), h("dd", meaning))),
    ),
    h("div.actions", h("button", { onclick: close }, "Close")),
  ]);
}
