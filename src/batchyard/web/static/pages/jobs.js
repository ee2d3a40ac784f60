// The list of jobs. The server does the finding.
import { adjust, links } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, elapsed, moment, plural } from "../format.js";
import { badge, card, command, empty, loaded, menu, progress, rowLink, search } from "../parts/basics.js";
import { skipPager, table } from "../parts/basics.js";
import { use } from "../sources.js";

const PAGE = 50;
// Durations change without an event, and so does whether a job is stuck.
const EVERY = 5000;
const HOUR = 3600_000;
const AGES = new Map([
  ["hour", ["Last hour", HOUR]],
  ["day", ["Last 24 hours", 24 * HOUR]],
  ["week", ["Last 7 days", 7 * 24 * HOUR]],
  ["month", ["Last 30 days", 30 * 24 * HOUR]],
]);
const FILTERS = ["text", "state", "owner", "user", "when", "from", "to"];
const COLUMNS = { State: "", Tasks: "minor", Pool: "minor", Created: "number minor", Time: "number" };

const narrow = (changes) => adjust({ ...changes, skip: null });

export function jobsPage(options) {
  const { text, state, owner, user, when, from, to, skip } = options;
  const times = { age: AGES.get(when)?.[1], since: midnight(from, 0), until: midnight(to, 1) };
  const address = withQuery("jobs", { text, state, owner, user, ...times, skip });
  const source = use("jobs", address, { every: EVERY, subject: "jobs" });
  const isNarrowed = skip || FILTERS.some((name) => options[name]);
  const showAll = () => narrow(Object.fromEntries(FILTERS.map((name) => [name, null])));
  const nothing = empty("No job matches", h("button", { onclick: showAll }, "Show all jobs"));
  const found = (data) => [
    h("div.found", { class: source.pending && "pending" }, isNarrowed && !data.value.length ? nothing : jobTable(data)),
    data.judged && h("p.muted", `This covers the newest ${plural(data.judged, "job")}. Choose dates for older ones.`),
    skipPager("Jobs", "skip", skip, PAGE, data.total),
  ];
  return [
    h("h1.unseen", "Jobs"),
    card(
      "Jobs",
      [source.data?.total > 0 && h("span.muted", count(source.data.total)), filters(options, source.data)],
      loaded(source, found),
    ),
  ];
}

/** The start of a day in the viewer's time zone, or of one some days later. */
function midnight(day, later) {
  const date = new Date(`${day}T00:00`);
  return day ? Math.max(date.setDate(date.getDate() + later), 0) : null;
}

function filters({ text, state = "", owner, user, when = "", from, to }, { states = [], owners = [] } = {}) {
  const results = states.map(({ result, words }) => [result, words]);
  const people = [["", "Any owner"], ["me", "My jobs"], ...owners.map((name) => [`user:${name}`, name])];
  const choose = (who) => narrow({ owner: who === "me" ? who : null, user: who.match(/^user:(.*)/)?.[1] });
  const times = [["", "Any time"], ...[...AGES].map(([name, [label]]) => [name, label]), ["dates", "Dates…"]];
  function date(label, name, value) {
    const onchange = (event) => narrow({ [name]: event.target.value });
    return h("input", { type: "date", "aria-label": label, title: label, max: "9999-12-31", value, onchange });
  }
  return h(
    "div.actions.filters",
    search("Name or command", text, (text) => narrow({ text })),
    menu("State", [["", "Any state"], ...results], state, (state) => narrow({ state })),
    owners.length > 0 && menu("Owner", people, owner ?? (user ? `user:${user}` : ""), choose),
    menu("Time", times, from || to ? "dates" : when, (when) => narrow({ when, from: null, to: null })),
    (when === "dates" || from || to) && [date("From", "from", from), date("To", "to", to)],
  );
}

export function jobTable({ value }) {
  if (!value.length) {
    const example = command("batchyard run --array 1-20 -- sleep 5");
    return empty("No jobs yet", "Run one, and it appears here at once.", example);
  }
  // Jobs name their owners once there is a second user.
  return table({ Job: "subject", ...(value[0].owner && { Owner: "" }), ...COLUMNS }, value.map(row));
}

function row({ id, displayName, command, owner, isRestricted, status, poolId, created, ended }) {
  const about = [displayName && h("span", displayName), command && h("code", command.split("\n")[0])];
  const part = ({ result, words, tone, count: amount }, index) => [
    index > 0 && ", ",
    tone === "bad" && !isRestricted
      ? h("a.bad", { href: withQuery(links.job(id), { state: result }) }, `${count(amount)} ${words}`)
      : h("span", `${count(amount)} ${words}`),
  ];
  const shares = status.tasks.map(part);
  return [
    id,
    [rowLink(links.job(id), id), h("div.beneath", { title: command }, about)],
    ...(owner ? [h("span.clipped", { title: owner }, owner)] : []),
    badge(status),
    h("div.shares", progress(status.tasks), h("div.beneath", shares.length ? shares : "no tasks")),
    h("span.clipped", { title: poolId }, poolId),
    moment(created),
    elapsed(created, ended),
  ];
}
