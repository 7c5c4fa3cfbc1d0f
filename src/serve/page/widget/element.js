// The chat box, as the element <crumb-chat>. It lives in a shadow root, so that it and the host
// page leave each other's styles alone. Every value reaches it as text, never as markup.

const MAX_MESSAGE = 4000;

// The words that a page can replace, each with the attribute of the same name: data-placeholder.
const WORDS = {
  title: "Chat with us",
  greeting: "",
  placeholder: "Write a message",
  send: "Send",
  close: "Close the chat",
  sources: "Sources",
  lost: "The connection is lost. Trying again…",
  expired: "This chat has expired. Reload the page to go on.",
  long: "This message is too long. Please send it in parts.",
};

function element(tag, className, properties = {}, ...children) {
  const created = Object.assign(document.createElement(tag), { className }, properties);
  created.append(...children.filter(Boolean));
  return created;
}

class ChatBox extends HTMLElement {
  connectedCallback() {
    if (!this.shadowRoot) this.build();
    this.connection = new Connection(this.dataset, this);
    this.connection.listen();
    this.onOutbox();
  }

  disconnectedCallback() {
    this.connection.close();
  }

  build() {
    this.words = { ...WORDS, ...this.dataset };
    this.isInline = "inline" in this.dataset;
    const { title, greeting, placeholder, send, close } = this.words;

    this.entries = element("div", "entries", { role: "log", ariaLabel: title });
    this.unsent = element("div", "entries");
    this.draft = element("div", "message agent", { hidden: true, ariaHidden: "true" });
    this.typing = element("div", "typing", { hidden: true, ariaHidden: "true" }, element("i", ""), element("i", ""), element("i", ""));
    const welcome = greeting && element("div", "message agent", {}, greeting);
    this.scroller = element("div", "scroller", { tabIndex: 0 }, welcome, this.entries, this.unsent, this.draft, this.typing);
    this.problem = element("p", "problem", { role: "status" });

    this.input = element("textarea", "", { rows: 1, placeholder, ariaLabel: placeholder });
    this.input.oninput = () => this.rememberInput();
    this.input.onkeydown = event => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) this.submit(event);
    };
    const form = element("form", "", { onsubmit: event => this.submit(event) }, this.input, element("button", "send", {}, send));

    const closer = !this.isInline && element("button", "close", { ariaLabel: close, onclick: () => this.toggle(false) }, "✕");
    const header = element("header", "", {}, element("b", "", {}, title), closer);
    this.panel = element("section", "panel", { ariaLabel: title }, header, this.scroller, this.problem, form);
    this.launcher = element("button", "launcher", { onclick: () => this.toggle(true) }, title);

    // The host page's own shortcuts must not fire on what is typed here.
    this.panel.onkeydown = event => {
      event.stopPropagation();
      if (event.key === "Escape" && !this.isInline) this.toggle(false);
    };

    const sheet = new CSSStyleSheet();
    sheet.replaceSync(STYLE);
    const root = this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [sheet];
    root.append(element("div", this.isInline ? "box inline" : "box", {}, this.panel, this.launcher));
    this.setOpen(this.isInline || memory.get("open") === true);
  }

  setOpen(isOpen) {
    this.panel.hidden = !isOpen;
    this.launcher.hidden = isOpen;
    this.launcher.classList.remove("unread");
    this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  toggle(isOpen) {
    this.setOpen(isOpen);
    memory.set("open", isOpen);
    (isOpen ? this.input : this.launcher).focus();
  }

  rememberInput() {
    memory.set(`input ${this.connection.session}`, this.input.value);
  }

  submit(event) {
    event.preventDefault();
    const text = this.input.value.trim();
    if (!text) return;
    if ([...text].length > MAX_MESSAGE) {
      this.problem.textContent = this.words.long;
      return;
    }

    this.input.value = "";
    this.rememberInput();
    if (this.link === "connected") this.problem.textContent = "";
    this.connection.send(text, this.entries.children.length);
    this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  // Makes a change, and follows the conversation unless the customer has scrolled up.
  update(change) {
    const { scrollHeight, scrollTop, clientHeight } = this.scroller;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < 60;
    change();

    // The message that is being sent shows here until the server's own entry for it has come.
    const outbox = this.connection.outbox;
    const hasArrived = outbox.length > 0 && this.lastOwnEntry > outbox[0].after;
    const unsent = outbox.slice(hasArrived ? 1 : 0);
    this.unsent.replaceChildren(...unsent.map(({ text }) => element("div", "message customer unsent", {}, text)));

    const isAgentBusy = this.status === "running" || (outbox.length > 0 && !["paused", "escalated"].includes(this.status));
    this.typing.hidden = !isAgentBusy || !this.draft.hidden || this.link !== "connected";
    if (isAtEnd) this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  onOutbox() {
    this.update(() => {});
  }

  onLink(link) {
    this.update(() => {
      this.link = link;
      this.draft.hidden = true;
      this.problem.textContent = link === "connected" ? "" : this.words[link];
      if (link !== "connected" || this.session === this.connection.session) return;

      this.session = this.connection.session;
      this.clearEntries();
      this.input.value ||= memory.get(`input ${this.session}`) ?? "";
    });
  }

  // Gives a refused message back, so that the customer can change it.
  onRefused(text, reason) {
    this.problem.textContent = reason;
    this.input.value = text + (this.input.value && `\n${this.input.value}`);
    this.rememberInput();
  }

  onEvent(event) {
    this.update(() => {
      if (event.type === "entry") this.addEntry(event);
      if (event.type === "text") this.addText(event);
      if (event.type !== "status") return;

      this.status = event.status;
      this.hasCaughtUp = true;
      if (event.entries === 0) this.clearEntries();
    });
  }

  clearEntries() {
    this.entries.replaceChildren();
    this.lastOwnEntry = 0;
    this.firstEntryTime = null;
  }

  addEntry({ id, role, name, text, citations, time }) {
    // Another first entry means that the conversation was deleted, and has begun again.
    if (id === 1 && time !== this.firstEntryTime) this.clearEntries();
    if (id === 1) this.firstEntryTime = time;
    if (id !== this.entries.children.length + 1) return;

    const speaker = name && element("small", "", {}, name);
    const sources = citations && this.sources(citations);
    this.entries.append(element("div", `message ${role}`, { title: new Date(time).toLocaleString() }, speaker, element("span", "", { dir: "auto" }, text), sources));

    if (role === "customer") this.lastOwnEntry = id;
    if (role === "agent" && text.trim() === this.draftText?.data.trim()) this.draft.hidden = true;
    if (role !== "customer" && this.hasCaughtUp && this.panel.hidden) this.launcher.classList.add("unread");
  }

  sources(citations) {
    const source = ({ title, url }) =>
      /^https?:\/\//i.test(url ?? "")
        ? element("a", "", { href: url, target: "_blank", rel: "noopener noreferrer" }, title)
        : title;
    const items = citations.map(citation => element("li", "", {}, source(citation)));
    return element("details", "", {}, element("summary", "", {}, `${this.words.sources} (${items.length})`), element("ul", "", {}, ...items));
  }

  addText({ name, text, replaces }) {
    if (replaces) {
      this.draftText = new Text();
      this.draft.replaceChildren(element("small", "", {}, name), element("span", "", { dir: "auto" }, this.draftText));
      this.draft.hidden = !text;
    }
    this.draftText.appendData(text);
  }
}

if (!customElements.get("crumb-chat")) customElements.define("crumb-chat", ChatBox);

// A script tag with a token puts a box on the page by itself.
const settings = document.currentScript.dataset;
if (settings.token || settings.tokenUrl) {
  const box = document.createElement("crumb-chat");
  Object.assign(box.dataset, settings);
  if (document.body) document.body.append(box);
  else document.addEventListener("DOMContentLoaded", () => document.body.append(box));
}
