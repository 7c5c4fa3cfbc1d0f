// Shows a conversation, with the steps between its messages.

import { dateAndTime, element, plain } from "./dom.js";

const SPEAKERS = { customer: "Customer", notice: "Automatic message" };

export function transcriptPane() {
  return element("div.transcript", { role: "log", ariaLabel: "Conversation", tabIndex: 0 });
}

// Adds the entries that a pane lacks, and follows them unless the reader has scrolled up.
export function showEntries(pane, entries) {
  const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  if (entries.length < pane.children.length) pane.replaceChildren();

  pane.append(...entries.slice(pane.children.length).map(entryElement));
  if (isAtEnd) pane.scrollTop = pane.scrollHeight;
}

function entryElement({ role, name, text, tone, time, citations }) {
  if (role === "step") return element(`div.entry.step.${tone}`, {}, plain(`${name} ${text}`));

  const speaker = plain(SPEAKERS[role] ?? name) + (role === "staff" ? " (staff)" : "");
  const sources = citations && element("small", {}, plain(`Sources: ${citations.map(it => it.title).join("; ")}`));
  return element(`div.entry.${role}`, {}, element("small", {}, `${speaker} · ${dateAndTime(time)}`), plain(text), sources);
}
