// The small pieces that pages are made of.
import { adjust } from "../address.js";
import { h } from "../dom.js";
import { count } from "../format.js";

/** Shows a status that the server gave. */
export const badge = ({ words, tone, detail }) =>
  h("span.state", { class: tone, title: detail?.replaceAll("`", "") }, words);

export const card = (title, tools, ...content) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), tools), content);

export const empty = (title, ...advice) =>
  h(
    "div.empty",
    h("strong", title),
    advice.map((line) => h("div", line)),
  );

export const command = (text) => h("pre.command", text);

/** The view of a source's data, or else what there is to say instead. */
export function loaded({ data, error }, view) {
  if (data !== undefined) return view(data);
  return error ? empty(error.message) : h("div.empty", { "aria-busy": "true" }, "Loading…");
}

export function heading({ crumbs, title, subtitle, state, actions }) {
  return h(
    "header.heading",
    h(
      "nav.crumbs",
      { "aria-label": "Breadcrumb" },
      crumbs.map(([label, href]) => h("a", { href }, label)),
    ),
    h("h1", title),
    state,
    subtitle && h("span.subtitle", subtitle),
    h("div.actions", actions),
  );
}

export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/**
 * `columns` maps each title to a class for its cells, or lists [title, class, the head's properties].
 * A row is [key, ...cells].
 */
export function table(columns, rows) {
  const listed = Array.isArray(columns) ? columns : Object.entries(columns);
  const classes = listed.map(([, name]) => name);
  const head = listed.map(([title, name, props]) => h("th", { ...props, class: name }, title));
  const row = ([key, ...cells]) =>
    h(
      "tr",
      { key },
      cells.map((cell, index) => h("td", { class: classes[index] }, cell)),
    );
  return h("div.scroller", h("table", h("thead", h("tr", head)), h("tbody", { "data-group": true }, rows.map(row))));
}

export const rowLink = (href, ...content) => h("a.name", { href, "data-item": true }, content);

/** Buttons of which one is pressed. A choice is [value, label]. */
export function choices(label, options, current, choose) {
  const button = ([value, text]) =>
    h("button", { key: value, "aria-pressed": String(value === current), onclick: () => choose(value) }, text);
  return h("div.choices", { role: "group", "aria-label": label }, options.map(button));
}

/** The same as a drop-down list. */
export function menu(label, options, current, choose) {
  // A value can be chosen only once its option is there.
  function around(element, fill) {
    fill();
    if (element.value !== current) element.value = current;
  }
  return h(
    "select",
    { "aria-label": label, around, onchange: (event) => choose(event.target.value) },
    options.map(([value, text]) => h("option", { key: value, value }, text)),
  );
}

export function search(label, value, change) {
  const oninput = (event) => change(event.target.value.trim());
  return h("input", { type: "search", placeholder: label, "aria-label": label, spellcheck: "false", value, oninput });
}

/** Without an action it is off, but can keep the focus, which a disabled button could not. */
export const button = (label, action, props = {}) =>
  h("button", { ...props, "aria-disabled": !action && "true", onclick: action || null }, label);

export const pager = (text, previous, next) =>
  h("footer.pager", h("span", text), button("Previous", previous), button("Next", next));

/**
 * For a list that is paged by how many items the address's `option` skips. `first` is its value on the first page,
 * for a list that opens elsewhere without one.
 */
export function skipPager(noun, option, skipped, size, total, first = null) {
  const skip = Number(skipped ?? 0);
  if (total <= size && !skip) return null;
  return pager(
    `${noun} ${count(Math.min(skip + 1, total))}–${count(Math.min(skip + size, total))} of ${count(total)}`,
    skip > 0 && (() => adjust({ [option]: Math.max(skip - size, 0) || first })),
    skip + size < total && (() => adjust({ [option]: skip + size })),
  );
}

/** The `tasks` of a job's status in words, such as "3 succeeded, 2 not run". */
export const tally = (shares) => shares.map((share) => `${count(share.count)} ${share.words}`).join(", ") || "no tasks";

/** The same as a bar. */
export function progress(shares) {
  const part = (share) => h("span", { key: share.result, class: share.tone, style: { "flex-grow": share.count } });
  return h("div.progress", { role: "img", "aria-label": tally(shares), title: tally(shares) }, shares.map(part));
}
