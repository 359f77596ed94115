/** Taking, keeping and releasing a lock. */
import { LockBusy, LockLost, StatecarError, Unavailable } from "./errors.js";
import { type Link, now, type Parameters, pauseAfter, sleep } from "./link.js";

/** Give it to a write as `lock`, and the write lands only while the lock is held. */
export interface Lock {
  readonly resource: string;
  readonly owner: string;
  readonly fencingToken: number;
  /** Whether a renewal was refused, or none succeeded in time. */
  readonly lost: boolean;
  /** Aborts with LockLost when the lock is lost. */
  readonly signal: AbortSignal;
}

export interface LockOptions {
  /** How long the lock outlives a holder that has stopped. Default: 30 seconds. */
  ttl?: number;
  /** How long to wait for it. Default: 30 seconds. */
  wait?: number;
}

const LONGEST_WAIT = 60; // in one request
const DONE = 0;

export class Holder implements Lock {
  readonly owner = crypto.randomUUID();
  fencingToken = 0;
  readonly #loss = new AbortController();
  readonly signal = this.#loss.signal;
  #heldUntil = Infinity;

  constructor(
    private readonly link: Link,
    private readonly store: string,
    private readonly query: Parameters,
    readonly resource: string,
    private readonly ttl: number,
  ) {}

  get lost(): boolean {
    return this.signal.aborted || now() >= this.#heldUntil;
  }

  async hold<T>(wait: number, work: (lock: Lock) => T | Promise<T>): Promise<T> {
    await this.#take(wait);
    const stop = new AbortController();
    const keeping = this.#keep(stop.signal);
    let result;
    try {
      result = await work(this);
    } finally {
      stop.abort();
      await keeping;
      await this.#release();
    }
    this.signal.throwIfAborted();
    return result;
  }

  async #take(wait: number): Promise<void> {
    const giveUp = now() + wait;
    for (let failures = 0; ; ) {
      try {
        if (await this.#tryToTake(Math.max(0, Math.min(giveUp - now(), LONGEST_WAIT)))) return;
      } catch (error) {
        const mayBeGranted = this.fencingToken || (error instanceof StatecarError && error.mayHaveWritten);
        if (mayBeGranted) await this.#release();
        if (mayBeGranted || !(error instanceof Unavailable) || now() >= giveUp) throw error;
        await sleep(pauseAfter(failures++));
        continue;
      }
      if (now() >= giveUp) throw new LockBusy(`another owner holds the lock ${JSON.stringify(this.resource)}`);
    }
  }

  async #tryToTake(wait: number): Promise<boolean> {
    const asked = now();
    const fields = { expiryInSeconds: this.ttl, waitInSeconds: Math.ceil(wait) };
    const reply = await this.#call(`/v1.0-alpha1/lock/${this.store}`, wait + this.link.timeout, fields);
    if (!reply.success) return false;
    this.fencingToken = reply.fencingToken;
    this.#heldUntil = asked + this.ttl;
    if (this.#timeToRenewal() > 0) return true;
    // It was granted at some time in a long wait, so only a renewal tells how long it lasts.
    this.#heldUntil = Infinity;
    return this.#renew(this.link.timeout);
  }

  async #keep(stop: AbortSignal): Promise<void> {
    for (let pause = this.#timeToRenewal(); ; ) {
      await sleep(pause, stop);
      if (stop.aborted) return;
      try {
        if (this.lost || !(await this.#renew(this.#heldUntil - now()))) return this.#lose();
        pause = this.#timeToRenewal();
      } catch {
        pause = Math.min(this.ttl / 10, 1, this.#heldUntil - now());
      }
    }
  }

  async #renew(timeout: number): Promise<boolean> {
    const asked = now();
    const reply = await this.#call(`/statecar/v1/${this.store}/renew`, timeout, { expiryInSeconds: this.ttl });
    if (reply.status !== DONE || this.lost) return false; // once lost, it stays lost
    this.#heldUntil = asked + this.ttl;
    return true;
  }

  async #release(): Promise<void> {
    if (this.lost) this.#lose();
    this.#heldUntil = Infinity;
    const timeout = Math.min(this.ttl, this.link.timeout);
    // A lock that cannot be released expires.
    const reply = await this.#call(`/v1.0-alpha1/unlock/${this.store}`, timeout).catch(() => undefined);
    if (reply && reply.status !== DONE) this.#lose();
  }

  #lose(): void {
    this.#loss.abort(new LockLost(`the lock ${JSON.stringify(this.resource)} was lost before its callback ended`));
  }

  #timeToRenewal(): number {
    return this.#heldUntil - (this.ttl * 2) / 3 - now();
  }

  async #call(path: string, timeout: number, fields = {}): Promise<any> {
    const body = { resourceId: this.resource, lockOwner: this.owner, ...fields };
    const reply = await this.link.call({ method: "POST", path, query: this.query, body, timeout, writes: true });
    return JSON.parse(reply.body.toString());
  }
}
