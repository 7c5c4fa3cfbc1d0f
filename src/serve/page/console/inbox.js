// The inbox: approvals, questions and escalations, the longest wait first.

import { api } from "./api.js";
import { CallCard, CardList } from "./card.js";
import { conversationLink, duration, element, plain } from "./dom.js";

export async function fetchInbox() {
  const [calls, escalations] = await Promise.all([api("approvals"), api("escalations")]);
  return { calls, escalations };
}

// Returns how many items wait for staff. A question waits for the customer.
export function countWaiting({ calls, escalations }) {
  const unanswered = escalations.filter(run => run.takeover.waiting_since);
  return calls.filter(call => !call.is_question).length + unanswered.length;
}

export function inbox() {
  const list = new CardList();
  const empty = element("p.empty", { hidden: true }, "Nothing is waiting.");
  const clear = element("button", { disabled: true, onclick: () => list.clearDone() }, "Clear what is done");
  const heading = element("div.row.heading", {}, element("h1.grows", {}, "Inbox"), clear);

  async function refresh({ calls, escalations }) {
    const items = [
      ...calls.map(call => ({ id: call.id, since: call.since, create: () => new CallCard(call, true) })),
      ...escalations.map(run => ({
        id: `session ${run.session}`,
        since: run.takeover.waiting_since ?? Number.MAX_SAFE_INTEGER,
        create: () => new EscalationCard(run),
      })),
    ];
    for (const item of items.sort((a, b) => a.since - b.since)) list.add(item.id, item.create);
    empty.hidden = list.cards.size > 0;

    const waiting = new Set(calls.map(call => call.id));
    const update = ([id, card]) =>
      card instanceof EscalationCard
        ? card.refresh(escalations.find(run => run.session === card.session))
        : card.refresh(!waiting.has(id));
    await Promise.all([...list.cards].map(update));
    clear.disabled = ![...list.cards.values()].some(card => card.isDone);
  }

  return { title: "Inbox", elements: [heading, list.element, empty], refresh };
}

// A conversation that is with staff.
class EscalationCard {
  constructor(run) {
    this.session = run.session;
    this.waited = element("span.waited");
    this.message = element("p.line");
    this.holder = element("p.line.quiet");

    const badge = element("span.badge.escalated", {}, "Escalation");
    const link = element("b", {}, element("a", { href: conversationLink(run) }, plain(run.session)));
    const header = element("header", {}, badge, link, this.waited);
    this.element = element("article.card.item.escalation", {}, header, this.message, this.holder);
  }

  // `run` is the session's latest, unless it has been released.
  refresh(run) {
    this.isDone = !run;
    this.element.classList.toggle("done", this.isDone);
    if (!run) {
      this.waited.textContent = "done";
      this.holder.textContent = "Released to the agents.";
      return;
    }

    const { by, waiting_since } = run.takeover;
    this.waited.textContent = waiting_since ? `waiting ${duration(Date.now() - waiting_since)}` : "no reply is due";
    this.message.textContent = plain(run.message);
    this.holder.textContent = by ? `${plain(by)} has this conversation.` : "Nobody has taken this conversation yet.";
  }
}
