// One whole conversation: what was said, its state, its traces, and the controls of a takeover.

import { api, query, request, staff } from "./api.js";
import { CallCard, CardList } from "./card.js";
import { dateAndTime, element, facts, fillIfChanged, handler, menu, plain } from "./dom.js";
import { showEntries, transcriptPane } from "./transcript.js";

// Shows the session of this name or, with no session, the run with this id.
export function conversation(team, { session, run }) {
  const path = session ? `sessions/${encodeURIComponent(session)}` : `runs/${run}/conversation`;
  const status = element("span.badge", { hidden: true });
  const transcript = transcriptPane();
  const known = element("div");
  const traces = element("ul.traces");
  const cards = new CardList();
  const controls = session ? takeoverControls(team, path, show) : null;
  let tracesKey;

  async function show(current) {
    Object.assign(status, { textContent: current.status, className: `badge ${current.status}`, hidden: !current.status });
    const hasNews = current.entries.length !== transcript.children.length;
    showEntries(transcript, current.entries);
    controls?.show(current);

    fillIfChanged(known, [current.vars, current.state], () => [...section("State", current.state), ...section("Vars", current.vars)]);

    for (const call of current.pending) cards.add(call.id, () => new CallCard({ ...call, session, run }, false));
    const waiting = new Set(current.pending.map(call => call.id));
    await Promise.all([...cards.cards].map(([id, card]) => card.refresh(hasNews || !waiting.has(id))));

    const key = `${current.entries.length} ${current.status}`;
    if (key === tracesKey) return;
    const runs = session ? await api(`runs?${query({ session })}`) : [{ run, message: "This run" }];
    traces.replaceChildren(...runs.map(traceLink));
    tracesKey = key;
  }

  const title = plain(session ?? `Run ${run}`);
  const chat = element("div.card.chat", {}, transcript, ...(controls?.elements ?? []));
  const side = element("aside.card", {}, known, element("h3", {}, "Traces"), traces);
  return {
    title,
    elements: [
      element("div.row.heading", {}, element("h1", {}, title), status),
      element("div.conversation", {}, element("div", {}, chat, cards.element), side),
    ],
    refresh: async () => show(await api(path)),
  };
}

function section(title, object) {
  return Object.keys(object ?? {}).length ? [element("h3", {}, title), facts(object)] : [];
}

function traceLink({ run, message, time }) {
  const link = element("a", { href: `#/traces/${run}` }, plain(message || run));
  return element("li.line", { title: time ? dateAndTime(time) : "" }, link);
}

// Each control keeps its place, so that a double click on one never lands on another.
function takeoverControls(team, path, showConversation) {
  const act = async (action, body = {}) => showConversation(await api(`${path}/${action}`, { ...body, by: staff.name }));
  const agents = team.agents.filter(agent => !agent.human).map(({ name }) => [name, `to ${name}`]);

  const holder = element("p.line.quiet", { role: "status" });
  const to = menu("Release to", [["", "to who had it"], ...agents]);
  const take = element("button", { disabled: true, onclick: handler(() => act("take")) }, "Take over");
  const release = element("button", { disabled: true, onclick: handler(() => act("release", { to: to.value || undefined })) }, "Release");
  const text = element("textarea.grows", { ariaLabel: "Reply", placeholder: "Reply to the customer", rows: 2, disabled: true });
  const send = element("button.primary", { disabled: true }, "Send");

  // The box is emptied at once, so that nothing typed meanwhile is lost and nothing is sent twice.
  const reply = handler(async () => {
    const message = text.value.trim();
    if (!message) return;
    text.value = "";
    try {
      await act("reply", { message });
    } catch (error) {
      text.value = message + (text.value && `\n${text.value}`);
      throw error;
    }
  });
  text.onkeydown = event => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) reply(event);
  };

  function show({ takeover, status }) {
    take.disabled = !status || takeover?.by === staff.name;
    for (const control of [release, to, text, send]) control.disabled = !takeover;

    if (!takeover) holder.textContent = "The agents have this conversation. Take it over to reply.";
    else if (!takeover.by) holder.textContent = "This conversation waits for a person.";
    else holder.textContent = takeover.by === staff.name ? "You have this conversation." : `${plain(takeover.by)} has this conversation.`;
  }

  const form = element("form.row", { onsubmit: reply }, text, send);
  return { elements: [holder, form, element("div.row", {}, take, element("span.grows"), release, to)], show };
}

// Shows a run's trace page in a frame that can run no script.
export function trace(run) {
  const frame = element("iframe", { title: "Trace", sandbox: "" });
  const back = element("a", { href: `#/runs/${run}` }, "Its conversation");

  async function load() {
    const [page, { session }] = await Promise.all([request(`runs/${run}/trace`), api(`runs/${run}`)]);
    if (session) back.href = `#/sessions/${encodeURIComponent(session)}`;
    // With no base of its own, a link inside the frame would lead to this page's address.
    frame.srcdoc = page.replace("<title>", '<base href="about:srcdoc"><title>');
  }

  return { title: "Trace", elements: [element("div.row.heading", {}, element("h1.grows", {}, "Trace"), back), frame], load };
}
