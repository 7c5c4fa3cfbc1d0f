// A customer's link to their session: a stream of events in, and a queue of messages out.
// The server joins this file with element.js.

const SERVER = new URL(".", document.currentScript.src);
const LONGEST_RETRY_MS = 10_000;
// The server sends a comment every 15 seconds, so a longer silence means that the link is dead.
const SILENCE_MS = 40_000;

const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));
const backoff = failures => Math.min(LONGEST_RETRY_MS, 250 * 2 ** failures) * (0.5 + Math.random() / 2);

// Keeps small values across a reload, if the browser allows it.
const memory = {
  get(key) {
    try { return JSON.parse(sessionStorage.getItem(`crumb-chat ${key}`)); } catch { return null; }
  },
  set(key, value) {
    try { sessionStorage.setItem(`crumb-chat ${key}`, JSON.stringify(value)); } catch { /* It is only a convenience. */ }
  },
};

class Connection {
  // `listener` has onEvent(event), onLink(state), onOutbox() and onRefused(text, reason).
  constructor({ token, tokenUrl }, listener) {
    Object.assign(this, { tokenUrl, listener, outbox: [], closing: new AbortController() });
    if (token) this.useToken(token);
  }

  // A token begins with the name of its session.
  useToken(token) {
    const encoded = token.split(".")[0].replaceAll("-", "+").replaceAll("_", "/");
    const session = new TextDecoder().decode(Uint8Array.from(atob(encoded), character => character.charCodeAt(0)));
    this.token = token;
    if (session === this.session) return;

    // What was typed before the first token came is for this session. What another one left is not.
    const typed = this.session === undefined ? this.outbox : [];
    this.outbox = [...(memory.get(`outbox ${session}`) ?? []), ...typed];
    this.session = session;
  }

  // Asks the shop's own backend for a token. Requests that need one at once share it.
  renewToken() {
    const fetchToken = async () => {
      const response = await fetch(this.tokenUrl, { method: "POST", credentials: "include" });
      this.useToken((await response.json()).token);
    };
    this.renewal ??= fetchToken().finally(() => (this.renewal = null));
    return this.renewal;
  }

  async request(path, options) {
    const attempt = () => {
      const url = new URL(`v1/sessions/${encodeURIComponent(this.session)}/${path}`, SERVER);
      return fetch(url, { ...options, headers: { ...options.headers, authorization: `Bearer ${this.token}` } });
    };

    if (!this.token) await this.renewToken();
    const session = this.session;
    const response = await attempt();
    if (response.status !== 401 || !this.tokenUrl) return response;

    await this.renewToken();
    if (this.session !== session) throw new Error("the session has changed");
    return attempt();
  }

  close() {
    this.closing.abort();
  }

  // Follows the session until the connection is closed, or the token has expired for good.
  async listen() {
    let failures = 0;
    while (!this.closing.signal.aborted) {
      const attempt = new AbortController();
      const abort = () => attempt.abort();
      this.closing.signal.addEventListener("abort", abort);
      try {
        const response = await this.request("events", { signal: attempt.signal });
        if (response.status === 401 && !this.tokenUrl) return this.listener.onLink("expired");
        if (response.ok) {
          failures = 0;
          this.listener.onLink("connected");
          this.flush();
          await this.readEvents(response.body, abort);
        }
      } catch {
        // The next round tries again.
      }
      this.closing.signal.removeEventListener("abort", abort);

      if (++failures > 1) this.listener.onLink("lost");
      await sleep(backoff(failures));
    }
  }

  async readEvents(body, abort) {
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (;;) {
      const timer = setTimeout(abort, SILENCE_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(timer));
      if (done) return;

      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const line of lines) {
        if (line.startsWith("data:")) this.listener.onEvent(JSON.parse(line.slice(5)));
      }
    }
  }

  // `after` is the id of the last entry so far.
  send(text, after) {
    const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.outbox.push({ text, key, after });
    this.saveOutbox();
    this.flush();
  }

  saveOutbox() {
    if (this.session !== undefined) memory.set(`outbox ${this.session}`, this.outbox);
    this.listener.onOutbox();
  }

  // Sends the messages one at a time. Each has a key, so a repeat never starts a second run.
  async flush() {
    if (this.isFlushing) return;
    this.isFlushing = true;

    let failures = 0;
    while (this.outbox.length && !this.closing.signal.aborted) {
      const message = this.outbox[0];
      if (await this.post(message).catch(() => false)) {
        failures = 0;
        this.outbox = this.outbox.filter(other => other !== message);
        this.saveOutbox();
      } else {
        await sleep(backoff(++failures));
      }
    }
    this.isFlushing = false;
  }

  // Returns whether the server has taken the message, or has refused it for good.
  async post({ text, key }) {
    const options = { method: "POST", headers: { "idempotency-key": key }, body: JSON.stringify({ message: text }) };
    const response = await this.request("messages", options);
    if (response.status >= 500 || [401, 409, 429].includes(response.status)) return false;

    const body = await response.json();
    if (!response.ok) {
      this.listener.onRefused(text, body.error.message);
      return true;
    }

    for (const entry of body.entries) this.listener.onEvent({ type: "entry", ...entry });
    if (this.outbox[1]) this.outbox[1].after = body.entries.length;
    return true;
  }
}
