// The list of conversations, with search, filters and paging. The filters are part of the link.

import { api, query } from "./api.js";
import { conversationLink, dateAndTime, element, handler, menu, plain } from "./dom.js";

const RUNS_A_PAGE = 50;
const STATUSES = ["completed", "paused", "escalated", "failed", "blocked", "limit", "running"];

export const PERIODS = [["", "Any time"], ["24h", "Last 24 hours"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]];

export function conversations(team, filters) {
  const list = element("div.card.list", { hidden: true });
  const empty = element("p.empty", { hidden: true }, "No conversation was found.");
  const more = element("button.more", { hidden: true, onclick: handler(loadPage) }, "Show older");
  const listed = new Set();
  let before;

  async function loadPage() {
    const runs = await api(`runs?${query({ ...filters, before, limit: RUNS_A_PAGE })}`);
    before = runs.at(-1)?.run;

    // A conversation is listed once, by the newest of its runs that fits.
    const count = listed.size;
    for (const run of runs) {
      const link = conversationLink(run);
      if (!listed.has(link)) list.append(row(run, link));
      listed.add(link);
    }

    more.hidden = runs.length < RUNS_A_PAGE;
    list.hidden = listed.size === 0;
    empty.hidden = listed.size > 0;
    if (listed.size === count && !more.hidden) await loadPage();
  }

  const heading = element("div.row.heading", {}, element("h1", {}, "Conversations"));
  return { title: "Conversations", elements: [heading, filterForm(team, filters), list, empty, more], load: loadPage };
}

function filterForm(team, filters) {
  const anyOf = (label, names) => [["", label], ...names.map(name => [name, name])];
  const controls = {
    search: element("input", { type: "search", ariaLabel: "Search", placeholder: "Words in a message or a reply", value: filters.search ?? "" }),
    session: element("input", { type: "search", ariaLabel: "Session", placeholder: "A session's name", value: filters.session ?? "" }),
    status: menu("Status", anyOf("Any status", STATUSES), filters.status),
    agent: menu("Agent", anyOf("Any agent", team.agents.map(agent => agent.name)), filters.agent),
    since: menu("Period", PERIODS, filters.since),
  };

  const apply = handler(() => {
    const values = Object.entries(controls).map(([name, control]) => [name, control.value.trim()]);
    location.hash = `#/conversations?${query(Object.fromEntries(values))}`;
  });
  for (const select of [controls.status, controls.agent, controls.since]) select.onchange = apply;
  return element("form.row.filters", { onsubmit: apply }, ...Object.values(controls), element("button", {}, "Search"));
}

function row(run, href) {
  return element(
    "a",
    { href },
    element(`span.${run.status}`, {}, run.status),
    element("span.line.message", {}, plain(run.message || "–")),
    element("span.line", {}, plain(run.last_agent)),
    element("span.line.quiet", {}, plain(run.session ?? "no session")),
    element("span.line.quiet", {}, dateAndTime(run.time)),
  );
}
