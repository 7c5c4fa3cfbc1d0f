// Signs staff in, shows the view that the link names, and keeps it up to date.
//
// A view is {title, elements}, with perhaps `load()`, which runs once, and `refresh(inbox)`.

import { api, staff } from "./api.js";
import { conversation, trace } from "./conversation.js";
import { conversations } from "./conversations.js";
import { handler, showProblem } from "./dom.js";
import { countWaiting, fetchInbox, inbox } from "./inbox.js";
import { totals } from "./totals.js";
import { tryTeam } from "./try.js";

const REFRESH_MS = 1500;

const byId = id => document.getElementById(id);
let team;
let view;
let isOffline = false;

function viewOf(section, name, parameters) {
  switch (section) {
    case "conversations": return conversations(team, parameters);
    case "sessions": return conversation(team, { session: name });
    case "runs": return conversation(team, { run: encodeURIComponent(name) });
    case "traces": return trace(encodeURIComponent(name));
    case "totals": return totals(parameters);
    case "try": return tryTeam(team);
    default: return inbox();
  }
}

async function navigate() {
  const url = new URL(location.hash.slice(1) || "/inbox", location.origin);
  const [, section, name = ""] = url.pathname.split("/");
  view = viewOf(section, decodeURIComponent(name), Object.fromEntries(url.searchParams));
  document.querySelector("main").replaceChildren(...view.elements);

  const tab = ["sessions", "runs", "traces"].includes(section) ? "conversations" : section;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${tab}` ? "page" : null;
  await Promise.all([view.load?.(), refresh()]);
}

async function refresh() {
  try {
    const waiting = await fetchInbox();
    const count = countWaiting(waiting);
    byId("count").textContent = count > 99 ? "99+" : count || "";
    document.title = `${count ? `(${count}) ` : ""}${view.title} · ${team.name}`;
    await view.refresh?.(waiting);

    if (isOffline) showProblem();
    isOffline = false;
  } catch (error) {
    if (error.status === 401) return signOut();
    isOffline = true;
    showProblem(error.message);
  }
}

async function keepRefreshing() {
  for (;;) {
    await new Promise(resolve => setTimeout(resolve, REFRESH_MS));
    await refresh();
  }
}

async function signIn() {
  try {
    team = await api("team");
  } catch (error) {
    byId("sign-in").hidden = false;
    throw error.status === 401 ? new Error("That is not the staff token.") : error;
  }

  byId("team").textContent = team.name;
  byId("sign-out").textContent = `Sign out ${staff.name}`;
  byId("sign-in").hidden = true;
  byId("bar").hidden = false;

  window.onhashchange = handler(navigate);
  keepRefreshing();
  await navigate();
}

function signOut() {
  sessionStorage.clear();
  location.reload();
}

byId("sign-out").onclick = signOut;
byId("sign-in").staffName.value = staff.name ?? "";
byId("sign-in").onsubmit = handler(async ({ target }) => {
  localStorage.staffName = target.staffName.value.trim();
  sessionStorage.staffToken = target.token.value.trim();
  await signIn();
});

if (staff.name && staff.token) handler(signIn)();
else byId("sign-in").hidden = false;
