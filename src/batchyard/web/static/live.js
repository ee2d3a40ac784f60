// Listens to the event stream, and notices when the server stops answering.
// An event only means "look again", so none needs to be read or resumed from.
import { get, request, withQuery } from "./api.js";

const RECONNECT = 1000;
// The server sends something every ten seconds.
const LONGEST_SILENCE = 25000;
// A frozen server or a cut network leaves the stream open, so the page also asks.
const ASK_EVERY = 2000;
const LONGEST_ANSWER = 4000;
const CONNECT_AGAIN_AFTER = 10000;
// For the few changes that come with no event.
const LOOK_EVERY = 60000;

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Live {
  /** "connecting", "live" or "away". */
  state = "connecting";
  /** When the server last gave a sign, as a Date. */
  heardAt;
  /** Only in a team. */
  user;
  #job;
  #stream = "connecting";
  #isOverdue = false;
  #stopListening;
  #stopAsking;

  constructor(onNews, onChange) {
    Object.assign(this, { onNews, onChange });
    // A browser allows six connections to a server, which tabs in the background must not use up.
    document.addEventListener("visibilitychange", () => this.#stopListening && this.#start());
    setInterval(onNews, LOOK_EVERY);
  }

  /** Without a job, the whole account. */
  follow(job) {
    if (this.#stopListening && job === this.#job) return;
    this.#job = job;
    if (this.#stopListening) this.#keepListening();
    else this.#start();
  }

  stop() {
    this.#stopListening?.abort();
    this.#stopAsking?.abort();
    this.#stopListening = null;
  }

  #start() {
    this.#keepListening();
    this.#keepAsking();
    if (this.#stream === "live") this.#note(() => (this.#stream = "connecting"));
  }

  async #keepListening() {
    this.#stopListening?.abort();
    const { signal } = (this.#stopListening = new AbortController());
    while (!signal.aborted && !document.hidden) {
      // However it ends, the answer is to connect again.
      await this.#listen(signal).catch(() => {});
      if (signal.aborted) return;
      this.#note(() => (this.#stream = "away"));
      await pause(RECONNECT);
    }
  }

  async #listen(stop) {
    const silence = new AbortController();
    let watchdog = setTimeout(() => silence.abort(), CONNECT_AGAIN_AFTER);
    const signal = AbortSignal.any([stop, silence.signal]);
    const reply = await request(withQuery("events", { job: this.#job }), { signal });
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => silence.abort(), LONGEST_SILENCE);
      this.heardAt = new Date();
      this.#note(() => (this.#stream = "live"));
      // Only an event has braces.
      if (chunk.value.includes("}")) this.onNews();
    }
  }

  async #keepAsking() {
    this.#stopAsking?.abort();
    const { signal } = (this.#stopAsking = new AbortController());
    while (!signal.aborted && !document.hidden) {
      const overdue = setTimeout(() => signal.aborted || this.#note(() => (this.#isOverdue = true)), LONGEST_ANSWER);
      const session = await get("session").catch(() => null);
      clearTimeout(overdue);
      if (signal.aborted) return;
      // The stream may not have outlasted whatever held up the answer.
      if (session && this.#isOverdue) this.#keepListening();
      this.#note(() => {
        this.#isOverdue = !session;
        if (session) Object.assign(this, { user: session.user, heardAt: new Date() });
      });
      await pause(session ? ASK_EVERY : RECONNECT);
    }
  }

  #note(change) {
    const { state, user } = this;
    change();
    this.state = this.#isOverdue ? "away" : this.#stream;
    if (this.state !== state || this.user !== user) this.onChange();
  }
}
