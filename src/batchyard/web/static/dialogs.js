// Modal dialogs: a confirmation, and the help.
import { h, patch } from "./dom.js";
import { SHORTCUTS } from "./keyboard.js";
import { prose } from "./parts/why.js";
import { refreshAll } from "./sources.js";

const EVERY = 1000;

function open(label, view) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  function draw() {
    dialog.ariaLabel = label();
    patch(dialog, [h("h2", label()), view(() => dialog.close())]);
  }
  dialog.onclose = () => dialog.remove();
  draw();
  dialog.showModal();
  return { dialog, draw };
}

/**
 * `effect` is what the action would do, and `look` asks for that again, so the dialog follows the job while it is
 * open. A refusal is shown in the dialog, which stays open.
 */
export function confirmThen({ effect, look, verb, isHarmful, act }) {
  const state = { effect, question: effect.question };
  const confirmer = isHarmful ? "button.harmful" : "button.primary";
  const { dialog, draw } = open(
    () => state.question,
    (close) => [
      state.effect
        ? h("ul.consequences", state.effect.consequences.map((sentence) => h("li", prose(sentence))))
        : h("p", { role: "status" }, "Things have changed, and this can no longer be done."),
      [state.refusal, state.doubt].map((text) => text && h("p.note.bad", { role: "alert" }, text)),
      h(
        "div.actions",
        h("button", { onclick: close, autofocus: true }, "Go back"),
        state.effect && h(confirmer, { onclick: proceed, "aria-busy": state.isBusy && "true" }, verb),
      ),
    ],
  );

  function change(values) {
    Object.assign(state, values);
    draw();
  }

  async function proceed() {
    if (state.isBusy) return;
    change({ isBusy: true, refusal: null });
    await act().then(
      () => dialog.close(),
      (error) => change({ isBusy: false, refusal: error.message, doubt: null }),
    );
    refreshAll();
  }

  async function follow() {
    const news = await look().then(
      (effect) => ({ effect, question: effect?.question ?? state.question, doubt: null }),
      (error) => ({ doubt: error.message !== state.refusal && error.message }),
    );
    if (!state.isBusy) change(news);
    setTimeout(() => dialog.open && follow(), EVERY);
  }

  follow();
}

export function showHelp() {
  const keys = [...SHORTCUTS, ["← →", "Among nodes, bars and rows"]];
  open(() => "Keyboard", (close) => [
    h(
      "dl.keys",
      keys.map(([key, meaning]) => h("div", h("dt", h("kbd", key)), h("dd", meaning))),
    ),
    h("div.actions", h("button", { onclick: close }, "Close")),
  ]);
}
