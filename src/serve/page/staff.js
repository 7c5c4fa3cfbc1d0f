// Every value reaches the page as text, never as markup.
const byId = id => document.getElementById(id);
const session = "staff-" + crypto.getRandomValues(new Uint32Array(2)).join("");
let listedRuns;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Characters that reorder or hide text could make a call read as another.
const plain = text => text.replace(/\p{Bidi_Control}|[\u200b\ufeff]/gu, c => "\\u" + c.charCodeAt(0).toString(16));
const asText = value => plain(typeof value === "string" ? value : JSON.stringify(value, null, 2));
const said = (who, value) => element("p", "said", element("b", "", who + ": "), asText(value));
const outcome = result => result.final_output ?? result.error?.message ?? `The run is ${result.status}.`;
const tell = (text, className) => Object.assign(byId("notice"), { textContent: text, className });
const told = work => async event => {
  event?.preventDefault();
  await work(event).catch(error => tell(error.message, "bad"));
};

async function api(path, body) {
  const headers = { authorization: "Bearer " + sessionStorage.token };
  const response = await fetch("v1/" + path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  if (!response.ok) throw new Error((await response.json()).error.message);
  return path.endsWith("/trace") ? response.text() : response.json();
}

const traceOf = run => told(async () => {
  Object.assign(byId("trace"), { srcdoc: await api(`runs/${run}/trace`), hidden: false }).scrollIntoView();
});

function approvalCard(call) {
  const card = byId("approval").content.firstElementChild.cloneNode(true);
  const part = selector => card.querySelector(selector);
  card.id = call.id;
  part(".who").textContent = `${call.agent} ${call.is_question ? "asks" : "wants to call " + call.tool}`;
  part(".why").textContent = plain(call.reason);
  part(".args").textContent = asText(call.args);
  told(async () => {
    const { conversation, vars, started } = await api("runs/" + call.run);
    const facts = Object.entries({ session: call.session ?? "none", run: call.run, started: new Date(started).toLocaleString() });
    part(".whose").textContent = [...facts, ...Object.entries(vars)].map(([name, value]) => `${name}: ${asText(value)}`).join(" · ");
    const shown = conversation.filter(it => it.content && !it.name?.startsWith("transfer_to_"));
    part(".conversation").append(...shown.map(it => said(it.name ?? (it.role === "user" ? "User" : "Team"), it.content)));
  })();
  part(".trace").onclick = traceOf(call.run);
  const buttons = card.querySelectorAll("button[value]");
  for (const button of buttons) {
    button.onclick = told(async () => {
      buttons.forEach(it => (it.disabled = true));
      const verdict = { decision: button.value, reason: part("input").value || undefined };
      const result = await api("approvals/" + call.id, verdict).finally(() => buttons.forEach(it => (it.disabled = false)));
      card.remove();
      tell(`${result.last_agent}: ${asText(outcome(result))}`, result.status);
      await refresh();
    });
  }
  return card;
}

function runRow(run) {
  const cells = [[run.status, run.status], ["", run.last_agent], ["", run.message], ["quiet", new Date(run.time).toLocaleString()]];
  const row = element("button", "run", ...cells.map(([className, text]) => element("span", className, text)));
  row.onclick = traceOf(run.run);
  return row;
}

async function refresh() {
  const [calls, runs] = await Promise.all([api("approvals"), api("runs")]);
  // A card that was decided elsewhere keeps its place, so that no other slides under the pointer.
  for (const card of byId("approvals").children) {
    if (!calls.some(call => call.id === card.id)) card.querySelectorAll("button").forEach(it => (it.disabled = true));
  }
  byId("approvals").append(...calls.filter(call => !byId(call.id)).map(approvalCard));
  byId("none").hidden = calls.length > 0;
  if (listedRuns !== (listedRuns = JSON.stringify(runs))) byId("runs").replaceChildren(...runs.map(runRow));
}

async function signIn() {
  await refresh();
  document.title = byId("team").textContent = (await api("models")).data[0].id;
  [byId("login").hidden, byId("desk").hidden] = [true, false];
  tell("", "");
  setInterval(told(refresh), 3000);
}

byId("login").onsubmit = told(async ({ target }) => {
  sessionStorage.token = target.token.value.trim();
  await signIn();
});

byId("try").onsubmit = told(async ({ target }) => {
  const message = target.message.value;
  const result = await api("runs", { message, session, vars: JSON.parse(target.vars.value || "{}") });
  target.message.value = "";
  byId("transcript").append(said("You", message), said(result.last_agent, outcome(result)));
  await refresh();
});

if (sessionStorage.token) told(signIn)();
