// Lets staff talk to the team as a customer would, in the real chat box.

import { api } from "./api.js";
import { element, handler } from "./dom.js";

export function tryTeam(team) {
  const inputs = new Map(team.vars.map(name => [name, element("input")]));
  const fields = [...inputs].map(([name, input]) => element("label", {}, name, input));
  const link = element("a", { hidden: true }, "See it as staff do");
  const box = element("div");

  function open({ session, token }) {
    const chat = element("crumb-chat");
    Object.assign(chat.dataset, { token, title: team.name, inline: "" });
    box.replaceChildren(chat);
    Object.assign(link, { href: `#/sessions/${session}`, hidden: false });
  }

  async function begin() {
    const given = [...inputs].filter(([, input]) => input.value).map(([name, input]) => [name, input.value]);
    const session = `try-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
    const opened = await api("sessions", { session, vars: Object.fromEntries(given) });
    sessionStorage.trial = JSON.stringify(opened);
    open(opened);
  }

  async function load() {
    const earlier = JSON.parse(sessionStorage.trial ?? "null");
    if (earlier && new Date(earlier.expires) > new Date()) open(earlier);
    else await begin();
  }

  const heading = element("div.row.heading", {}, element("h1.grows", {}, "Try the team"), link);
  const form = element("form.row", { onsubmit: handler(begin) }, ...fields, element("button", {}, "New conversation"));
  const warning = element("p.quiet", {}, "This is the real team, and its tools really run.");
  return { title: "Try", elements: [heading, form, warning, box], load };
}
