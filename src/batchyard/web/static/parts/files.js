// A task's stored outputs and its working directory. A file is only ever saved, never shown.
import { adjust, here } from "../address.js";
import { download, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, moment, plural } from "../format.js";
import { use } from "../sources.js";
import { button, card, empty, loaded, skipPager, table } from "./basics.js";

const PAGE = 50;

const encoded = (name) => name.split("/").map(encodeURIComponent).join("/");

const saver = (address, name) =>
  h("button.file", { title: `Download ${name}`, onclick: () => download(address, name.split("/").at(-1)) }, name);

/** Nothing while the task has none. */
export function outputs(job, task, { outputs: skip }) {
  const base = path`jobs/${job}/tasks/${task}/outputs`;
  const stored = use("outputs", withQuery(base, { skip }), { subject: base }).data;
  if (!stored?.count) return null;
  const row = ({ name, size }) => [name, saver(`${base}/${encoded(name)}`, name), bytes(size)];
  return card(
    "Output files",
    h("span.muted", `${plural(stored.count, "file")}, ${bytes(stored.size)}, kept by the server`),
    table({ Name: "filename", Size: "number" }, stored.value.map(row)),
    skipPager("Files", "outputs", skip, PAGE, stored.count),
  );
}

/** `run` is {job, task, rank, isRunning}. The directory is as the latest try left it. */
export function directory(title, { job, task, rank, isRunning }, { folder = "", after }) {
  const base = path`jobs/${job}/tasks/${task}/files`;
  const source = use("files", withQuery(base, { folder, after, rank }), { every: isRunning && 3000 });
  const row = ({ name, isDirectory, size, modified }) => {
    const whole = folder ? `${folder}/${name}` : name;
    const link = isDirectory
      ? h("a.folder", { href: linkTo(whole) }, `${name}/`)
      : saver(withQuery(`${base}/${encoded(whole)}`, { rank }), name);
    return [name, link, isDirectory ? "" : bytes(size), moment(modified)];
  };
  const listing = ({ inPlace, problem, value, hasMore }) => {
    if (inPlace) return h("p.muted", "It runs in place. Its files are in ", h("code", inPlace));
    if (problem) return empty(problem);
    const back = () => adjust({ after: null });
    return [
      value.length
        ? table({ Name: "filename", Size: "number", Changed: "number changed" }, value.map(row))
        : empty("No files"),
      (after || hasMore) && pages(after && back, hasMore && (() => adjust({ after: value.at(-1).name })), value),
    ];
  };
  return card(title, folder && trail(folder), loaded(source, listing));
}

const pages = (first, next, shown) =>
  h("footer.pager", h("span", plural(shown.length, "name")), button("First", first), button("Next", next));

function linkTo(folder) {
  const { place, options } = here();
  return withQuery(`#/${place}`, { ...options, folder, after: null });
}

function trail(folder) {
  const names = folder.split("/");
  const step = (name, depth) => h("a", { href: linkTo(names.slice(0, depth).join("/")) }, name);
  return h("nav.trail", { "aria-label": "Folder" }, ["top", ...names].map(step));
}
