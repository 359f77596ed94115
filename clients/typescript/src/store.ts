import { Conflict } from "./errors.js";
import { type Call, Link, now, type Parameters, pauseAfter, type Reply, sleep } from "./link.js";
import { Holder, type Lock, type LockOptions } from "./locks.js";
import {
  type IncrementOptions,
  type Operation,
  type Patch,
  refuseUnknown,
  requestOf,
  type SaveOptions,
} from "./operations.js";
import { decode, type Entry, entryIn, type Item, valueInBody } from "./values.js";
import { watch, type WatchEvent } from "./watch.js";

export interface Settings {
  consistency?: "strong" | "eventual";
  metadata?: Record<string, string>;
  endpoint?: string;
  token?: string;
  timeout?: number;
  /** Applies to reads, and to writes with an idempotency key. No other write is resent. */
  retryFor?: number;
}

/** What any write takes. */
export interface Guards {
  lock?: Lock;
  idempotencyKey?: string;
}

export interface Range {
  prefix?: string;
  start?: string;
  end?: string;
  reverse?: boolean;
}

/** `filter` and `sort` are as in Dapr's query. */
export interface Query {
  filter?: Record<string, unknown>;
  sort?: { key: string; order?: "ASC" | "DESC" }[];
  prefix?: string;
  pageSize?: number;
}

// fetch takes these for steps of the path however they are escaped, so they have to go in a body.
const isDots = (key: string) => key === "." || key === "..";
const content = (reply: Reply) => decode(reply.body.toString() || "{}");

/** One state store. Times are in seconds. */
export class Store {
  readonly #link: Link;
  readonly #name: string;
  readonly #metadata: Parameters;
  readonly #query: Parameters;

  constructor(name: string, settings: Settings = {}) {
    const { consistency, metadata = {}, endpoint, token, timeout = 90, retryFor = 15, ...unknown } = settings;
    refuseUnknown(unknown);
    this.#link = new Link(endpoint, token, timeout, retryFor);
    this.#name = encodeURIComponent(name);
    this.#metadata = Object.fromEntries(Object.entries(metadata).map(([field, text]) => [`metadata.${field}`, text]));
    this.#query = { ...this.#metadata, consistency };
  }

  async get<T = unknown>(key: string): Promise<Entry<T> | undefined> {
    if (isDots(key)) {
      const [item] = content(await this.#read(this.#state("/bulk"), {}, { keys: [key] }));
      return "data" in item || item.error ? entryIn(item) : undefined;
    }
    const reply = await this.#read(this.#pathOf(key));
    return reply.status === 204 ? undefined : { key, value: valueInBody(reply.body), etag: reply.etag };
  }

  /** Returns the new ETag. */
  async save(key: string, value: unknown, options: SaveOptions & Guards = {}): Promise<string | undefined> {
    const { lock, idempotencyKey, ...own } = options;
    const body = [requestOf({ op: "save", key, value, ...own })];
    return (await this.#write({ method: "POST", path: this.#state(), body }, options)).etag;
  }

  async delete(key: string, options: { etag?: string } & Guards = {}): Promise<void> {
    const { lock, idempotencyKey, ...own } = options;
    const body = [requestOf({ op: "delete", key, ...own })];
    await this.#write({ method: "POST", path: this.#own("/delete"), body }, options);
  }

  /** Saves `change(value)`, and starts again whenever another writer was first, up to the timeout. */
  async update<T>(
    key: string,
    change: (value: T | undefined) => T | Promise<T>,
    { ttl, lock, ...unknown }: { ttl?: number; lock?: Lock } = {},
  ): Promise<Entry<T>> {
    refuseUnknown(unknown);
    const giveUp = now() + this.#link.timeout;
    for (let failures = 0; ; failures++) {
      const old = await this.get<T>(key);
      const value = await change(old?.value);
      try {
        return { key, value, etag: await this.save(key, value, { etag: old?.etag, ifAbsent: !old?.etag, ttl, lock }) };
      } catch (error) {
        if (!(error instanceof Conflict) || now() >= giveUp) throw error;
      }
      await sleep(pauseAfter(failures));
    }
  }

  async patch<T = unknown>(key: string, patch: Patch, options: { etag?: string } & Guards = {}): Promise<Entry<T>> {
    const { etag, lock, idempotencyKey, ...unknown } = options;
    refuseUnknown(unknown);
    if (isDots(key)) {
      const [value] = await this.transact([{ op: "patch", key, patch, etag }], { lock, idempotencyKey });
      return { key, value: value as T };
    }
    const headers = {
      "content-type": `application/${Array.isArray(patch) ? "json" : "merge"}-patch+json`,
      ...(etag ? { "if-match": etag } : {}),
    };
    const reply = await this.#write({ method: "PATCH", path: this.#pathOf(key), body: patch, headers }, options);
    return { key, value: valueInBody(reply.body), etag: reply.etag };
  }

  /** Returns the new number. `N` is for a counter that can outgrow `number`. */
  async increment<N = number>(key: string, options: IncrementOptions & Guards = {}): Promise<N> {
    if (typeof options !== "object") throw new TypeError("give the amount as { by }");
    const { lock, idempotencyKey, ...own } = options;
    const body = requestOf({ op: "increment", key, ...own });
    return content(await this.#write({ method: "POST", path: this.#own("/increment"), body }, options)).value;
  }

  /** Applies all or none. Returns the new value of each increment and patch; undefined for the rest. */
  async transact(operations: Operation[], guards: Guards = {}): Promise<unknown[]> {
    const { lock, idempotencyKey, ...unknown } = guards;
    refuseUnknown(unknown);
    const listed = operations.map((each) => ({
      operation: each.op === "save" ? "upsert" : each.op,
      request: requestOf(each),
    }));
    const call: Call = { method: "POST", path: this.#state("/transaction"), body: { operations: listed } };
    const { results } = content(await this.#write(call, guards));
    return operations.map((_, index) => results?.[index].value);
  }

  async *keys(range: Range = {}): AsyncGenerator<string> {
    for await (const page of this.#listing(range)) yield* page.keys;
  }

  async *entries<T = unknown>(range: Range = {}): AsyncGenerator<Entry<T>> {
    for await (const page of this.#listing(range, "true")) {
      for (const item of page.results ?? []) if ("data" in item || item.error) yield entryIn(item);
    }
  }

  /** Pages are fetched as they are needed. */
  async *query<T = unknown>({ filter, sort, prefix, pageSize = 100, ...unknown }: Query = {}): AsyncGenerator<Entry<T>> {
    refuseUnknown(unknown);
    let token: string | undefined;
    do {
      const body = { filter, sort, page: { limit: pageSize, token } };
      const page = content(await this.#read(`/v1.0-alpha1/state/${this.#name}/query`, { prefix }, body));
      for (const item of page.results ?? []) yield entryIn(item);
      token = page.token;
    } while (token);
  }

  /** The current state, and then its changes. After a reconnection, only what changed meanwhile. */
  watch<T = unknown>(options: { prefix?: string; key?: string; signal?: AbortSignal } = {}): AsyncGenerator<WatchEvent<T>> {
    const { prefix, key, signal, ...unknown } = options;
    refuseUnknown(unknown);
    const query = { ...this.#query, prefix, key, synced: "true" };
    return watch(this.#link, { method: "GET", path: this.#own("/watch"), query }, signal);
  }

  /** Holds the lock while `work` runs, and renews it. Throws LockLost if it did not last. */
  async withLock<T>(resource: string, work: (lock: Lock) => T | Promise<T>, options: LockOptions = {}): Promise<T> {
    const { ttl = 30, wait = 30, ...unknown } = options;
    refuseUnknown(unknown);
    return new Holder(this.#link, this.#name, this.#metadata, resource, ttl).hold(wait, work);
  }

  #state(rest = ""): string {
    return `/v1.0/state/${this.#name}${rest}`;
  }

  #own(rest: string): string {
    return `/statecar/v1/${this.#name}${rest}`;
  }

  #pathOf(key: string): string {
    if (!key) throw new TypeError("the key is empty");
    return this.#state(`/${encodeURIComponent(key)}`);
  }

  async *#listing(range: Range, values?: "true"): AsyncGenerator<{ keys: string[]; results?: Item[] }> {
    const { prefix, start, end, reverse, ...unknown } = range;
    refuseUnknown(unknown);
    const query: Parameters = { prefix, start, end, reverse: reverse ? "true" : undefined, values };
    do {
      const page = content(await this.#read(this.#own("/keys"), query));
      yield page;
      query.token = page.token;
    } while (query.token);
  }

  #read(path: string, query: Parameters = {}, body?: object): Promise<Reply> {
    const method = body ? "POST" : "GET";
    return this.#link.call({ method, path, query: { ...this.#query, ...query }, body, mayResend: true });
  }

  #write(call: Call, { lock, idempotencyKey }: Guards): Promise<Reply> {
    const mayResend = idempotencyKey !== undefined;
    if (mayResend && !idempotencyKey?.trim()) throw new TypeError("the idempotency key is empty");
    const query = {
      ...this.#query,
      "metadata.idempotencyKey": idempotencyKey,
      "metadata.lockResourceId": lock?.resource,
      "metadata.lockOwner": lock?.owner,
    };
    return this.#link.call({ ...call, query, writes: true, mayResend });
  }
}
