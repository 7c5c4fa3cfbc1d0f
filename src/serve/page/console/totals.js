// The totals of the team's runs, by day, agent, model and tool.

import { api, query } from "./api.js";
import { PERIODS } from "./conversations.js";
import { element, menu, plain } from "./dom.js";

const USAGE = { runs: "Runs", failed: "Failed", requests: "Requests", input_tokens: "Tokens in", output_tokens: "Tokens out", cost_usd: "Cost" };
const TABLES = [
  ["day", "Day (UTC)", USAGE],
  ["agent", "Agent", USAGE],
  ["model", "Model", USAGE],
  ["tool", "Tool", { runs: "Runs", calls: "Calls", errors: "Errors", mean_ms: "Mean time (ms)" }],
];

export function totals({ since = "7d" }) {
  const period = menu("Period", PERIODS, since);
  period.onchange = () => (location.hash = `#/totals?since=${period.value}`);
  const body = element("div");

  async function load() {
    const results = await Promise.all(TABLES.map(([by]) => api(`stats?${query({ by, since })}`)));
    const [days] = results;
    if (!days.length) return body.append(element("p.empty", {}, "There were no runs in this period."));

    const tables = TABLES.map(([, title, columns], index) => results[index].length > 0 && table(title, columns, results[index]));
    const isPartial = days.some(day => day.unpriced_runs > 0);
    const note = isPartial && element("p.quiet", {}, "The cost leaves out the runs of models that had no price.");
    body.append(element("div", {}, figures(days), ...tables, note));
  }

  return { title: "Totals", elements: [element("div.row.heading", {}, element("h1.grows", {}, "Totals"), period), body], load };
}

function format(field, value) {
  if (value === null) return "–";
  if (field !== "cost_usd") return value.toLocaleString();
  return `$${value.toFixed(value < 1 ? 4 : 2)}`;
}

function figures(days) {
  const figure = field => {
    const known = days.filter(day => day[field] !== null);
    const sum = known.length ? known.reduce((sum, day) => sum + day[field], 0) : null;
    return element("div", {}, element("dt", {}, USAGE[field]), element("dd", {}, format(field, sum)));
  };
  return element("dl.figures", {}, ...["runs", "failed", "requests", "cost_usd"].map(figure));
}

function table(title, columns, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map(cell => element(tag, {}, cell)));
  const cells = row => [plain(row.name), ...Object.keys(columns).map(field => format(field, row[field]))];
  const header = line("th", [title, ...Object.values(columns)]);
  return element("div.card.totals", {}, element("table", {}, header, ...rows.map(row => line("td", cells(row)))));
}
