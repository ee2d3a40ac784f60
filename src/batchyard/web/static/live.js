// Listens to the event stream. An event only means "look again", so none needs to be read or resumed from.
import { request, withQuery } from "./api.js";

const RECONNECT = 1000;
// The server sends something every ten seconds.
const LONGEST_SILENCE = 25000;

export class Live {
  away = false;
  #job;
  #stop;

  constructor(onNews, onPresence) {
    Object.assign(this, { onNews, onPresence });
    // A browser allows six connections to a server, which tabs in the background must not use up.
    document.addEventListener("visibilitychange", () => this.#restart());
  }

  /** Without a job, the whole account. */
  follow(job) {
    if (this.#stop && job === this.#job) return;
    this.#job = job;
    this.#restart();
  }

  async #restart() {
    this.#stop?.abort();
    const { signal } = (this.#stop = new AbortController());
    while (!signal.aborted && !document.hidden) {
      // However it ends, the answer is to connect again.
      await this.#listen(signal).catch(() => {});
      if (signal.aborted) return;
      this.#setAway(true);
      await new Promise((resolve) => setTimeout(resolve, RECONNECT));
    }
  }

  async #listen(stop) {
    const silence = new AbortController();
    let watchdog = setTimeout(() => silence.abort(), LONGEST_SILENCE);
    const signal = AbortSignal.any([stop, silence.signal]);
    const reply = await request(withQuery("events", { job: this.#job }), { signal });
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => silence.abort(), LONGEST_SILENCE);
      this.#setAway(false);
      // Only an event has braces.
      if (chunk.value.includes("}")) this.onNews();
    }
  }

  #setAway(away) {
    if (away === this.away) return;
    this.away = away;
    this.onPresence();
  }
}
