// The card of a call that waits: an approval, or a question to the customer.
//
// A card keeps its size and its place whatever happens to it, and shows its own outcome.

import { api, parseJson, staff } from "./api.js";
import { conversationLink, dateAndTime, duration, element, plain } from "./dom.js";
import { showEntries, transcriptPane } from "./transcript.js";

export class CallCard {
  // `hasTranscript` is false where the page shows the conversation already.
  constructor(call, hasTranscript) {
    this.call = call;
    this.inputs = new Map();
    this.isDone = false;

    this.waited = element("span.waited");
    this.facts = element("p.line.quiet");
    this.transcript = hasTranscript ? transcriptPane() : null;
    this.outcome = element("p.outcome", { role: "status" });
    this.note = element("input");

    const [yes, no] = call.is_question ? ["Answer for them", "Skip the question"] : ["Approve", "Reject"];
    this.buttons = [
      element(call.is_question ? "button" : "button.primary", { onclick: () => this.decide("approve") }, yes),
      element("button", { onclick: () => this.decide("reject") }, no),
    ];

    this.element = element(
      `article.card.item.${call.is_question ? "question" : "approval"}`,
      { id: call.id },
      this.header(),
      this.facts,
      element(hasTranscript ? "div.panes" : "div.panes.alone", {}, this.fields(), this.transcript),
      element("footer", {}, ...this.buttons, this.outcome),
    );
    this.enable(false);
  }

  header() {
    const { agent, tool, is_question } = this.call;
    const badge = is_question ? element("span.badge.tool", {}, "Question") : element("span.badge.warn", {}, "Approval");
    const title = is_question ? `${agent} waits for the customer's answer` : `${agent} wants to call ${tool}`;
    return element("header", {}, badge, element("b", {}, plain(title)), this.waited);
  }

  fields() {
    const { args, reason, editable = [], expires, is_question } = this.call;
    const fields = element("div.fields");
    if (is_question) {
      fields.append(element("p.said", {}, plain(reason)), element("label", {}, "The answer, if you know it", this.note));
      return fields;
    }

    for (const [name, value] of Object.entries(args)) {
      const shown = plain(value);
      const isLong = shown.length > 40 || shown.includes("\n");
      const input = element(isLong ? "textarea" : "input", { value: shown, disabled: true });
      if (isLong) input.rows = Math.min(10, shown.split("\n").length + Math.ceil(shown.length / 45));

      // A text box may change line ends, so a change is measured against what it holds now.
      const original = input.value;
      input.oninput = () => input.classList.toggle("changed", input.value !== original);
      if (editable.includes(name)) this.inputs.set(name, input);
      fields.append(element("label", {}, plain(name) + (editable.includes(name) ? "" : " (fixed)"), input));
    }

    const expiry = expires ? `\nIt is rejected if nobody decides by ${dateAndTime(expires)}.` : "";
    fields.append(element("label", {}, "Note for the agent", this.note), element("p.quiet.said", {}, plain(reason) + expiry));
    return fields;
  }

  enable(isEnabled) {
    for (const control of [...this.buttons, ...this.inputs.values(), this.note]) control.disabled = !isEnabled;
  }

  tell(text, tone = "") {
    Object.assign(this.outcome, { textContent: plain(text), className: `outcome ${tone}` });
  }

  // Brings the card up to date. One that is loaded and still waits needs no request unless `hasNews`.
  async refresh(hasNews) {
    if (this.isDone) return;
    this.waited.textContent = this.call.since ? `waiting ${duration(Date.now() - this.call.since)}` : "";
    if (this.isLoaded && !hasNews) return;

    let current;
    try {
      current = await api(`approvals/${this.call.id}`);
    } catch (error) {
      if (error.status === 404) return this.finish("Its conversation has been deleted.");
      if (!this.isLoaded) this.tell(`The conversation did not load, so this cannot be decided yet. ${error.message}`, "bad");
      return;
    }

    if (!this.isLoaded) this.tell("");
    this.isLoaded = true;
    this.show(current);
  }

  show(current) {
    if (this.isDone) return;

    const known = Object.entries({ ...current.vars, ...current.state }).filter(([, value]) => value !== null);
    const details = known.map(([name, value]) => ` · ${name}: ${plain(value)}`).join("");
    const link = element("a", { href: conversationLink(this.call) }, plain(this.call.session ?? "Open the run"));
    this.facts.replaceChildren(link, details);
    this.facts.title = details;
    if (this.transcript) showEntries(this.transcript, current.entries);

    this.enable(current.waits && !this.isDeciding);
    if (!current.waits) this.showOutcome(current);
  }

  showOutcome({ decision, result, error, run_status }) {
    if (!decision) return this.finish("This no longer waits, because its run has ended.");

    const { approved, by, reason, changes } = decision;
    const warning = this.wasRefused ? "Your decision was not used. " : "";
    if (this.call.is_question) return this.finish(warning + (approved ? `Answered by ${by}.` : `Skipped by ${by}.`));
    if (!approved) return this.finish(`${warning}Rejected by ${by}. ${reason ?? ""}`, "warn");

    // What the fields show must be what ran, whoever decided.
    for (const [name, input] of this.inputs) {
      input.value = plain(changes?.[name] ?? this.call.args[name]);
      input.classList.toggle("changed", name in (changes ?? {}));
    }

    const decided = `${warning}Approved by ${by}${changes ? ", with changes" : ""}.`;
    if (error) return this.finish(`${decided} The call did not succeed: ${result}`, "bad");
    if (typeof result === "string") return this.finish(`${decided} Result: ${result}`, warning ? "warn" : "good");
    if (run_status === "running") return this.tell(`${decided} It is running.`);
    this.finish(`${decided} The call has no result yet, and its run is ${run_status}.`, "warn");
  }

  finish(text, tone) {
    this.isDone = true;
    this.enable(false);
    this.tell(text, tone);
    this.waited.textContent = "done";
    this.element.classList.add("done");
  }

  async decide(decision) {
    const body = { decision, reason: this.note.value.trim() || undefined, by: staff.name };
    if (decision === "approve" && this.call.is_question && !body.reason) return this.tell("Type the answer first.", "bad");
    if (decision === "approve") body.args = this.changes();

    this.isDeciding = true;
    this.wasRefused = false;
    this.enable(false);
    this.tell("Sending…");
    try {
      await api(`approvals/${this.call.id}`, body);
    } catch (error) {
      // With no answer from the server, the decision may well have been used.
      this.wasRefused = error.status < 500;
      if (this.wasRefused) this.isDone = false;
      if (!this.isDone) this.tell(error.message, "bad");
    }

    this.isDeciding = false;
    this.isLoaded = true;
    await this.refresh(true);
    if (!this.isDone && this.outcome.matches(".bad")) this.enable(true);
  }

  // Returns the arguments that have been changed. One that was text stays text.
  changes() {
    const changes = {};
    for (const [name, input] of this.inputs) {
      if (!input.classList.contains("changed")) continue;
      try {
        changes[name] = typeof this.call.args[name] === "string" ? input.value : parseJson(input.value);
      } catch {
        changes[name] = input.value;
      }
    }
    return changes;
  }
}

// Keeps a card for each call that has waited since the page opened. New ones go at the end.
export class CardList {
  constructor() {
    this.element = element("div");
    this.cards = new Map();
  }

  add(id, create) {
    if (this.cards.has(id)) return;
    this.cards.set(id, create());
    this.element.append(this.cards.get(id).element);
  }

  clearDone() {
    for (const [id, card] of this.cards) {
      if (!card.isDone) continue;
      card.element.remove();
      this.cards.delete(id);
    }
  }
}
