// Builds the page. Every value reaches it as text, never as markup.

// Creates an element. `kind` is a tag with perhaps some classes, such as "p.quiet".
export function element(kind, properties = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const created = Object.assign(document.createElement(tag), properties);
  if (classes.length) created.classList.add(...classes);
  created.append(...children.filter(child => child !== null && child !== undefined && child !== false));
  return created;
}

// Returns a value as text. Characters that reorder or hide text could make a call read as another.
export function plain(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const escape = character => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0");
  return text.replace(/\p{Bidi_Control}|[\u200b\ufeff]/gu, escape);
}

// Creates a menu from [value, label] pairs.
export function menu(label, options, value = "") {
  const select = element("select", { ariaLabel: label });
  select.append(...options.map(([value, text]) => new Option(text, value)));
  select.value = value;
  return select;
}

// Creates a list of an object's names and values.
export function facts(object) {
  const pair = ([name, value]) => [element("dt", {}, name), element("dd", {}, value === null ? "–" : plain(value))];
  return element("dl.facts", {}, ...Object.entries(object).flatMap(pair));
}

// Replaces an element's children only if `key` has changed, so that a selection or a click survives.
export function fillIfChanged(parent, key, build) {
  const json = JSON.stringify(key);
  if (parent.dataset.key === json) return;
  parent.dataset.key = json;
  parent.replaceChildren(...build());
}

export function duration(ms) {
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 1) return `${Math.max(0, Math.floor(ms / 1000))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.floor(minutes / (24 * 60))} days`;
}

export function dateAndTime(time) {
  return new Date(time).toLocaleString([], { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });
}

export function conversationLink({ session, run }) {
  return session ? `#/sessions/${encodeURIComponent(session)}` : `#/runs/${run}`;
}

// Shows a problem above the page, where it moves nothing. With no text, it hides the last one.
export function showProblem(text = "") {
  Object.assign(document.getElementById("problem"), { textContent: text, hidden: !text });
}

// Wraps an event's handler, so that its failure is shown.
export function handler(work) {
  return async event => {
    event?.preventDefault();
    showProblem();
    try {
      await work(event);
    } catch (error) {
      showProblem(error.message);
    }
  };
}
