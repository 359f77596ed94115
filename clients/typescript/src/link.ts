/** Finds the sidecar, sends it requests, and decides which may be sent again. */
import { setTimeout as delay } from "node:timers/promises";
import {
  Conflict,
  errorIn,
  IdempotencyKeyReused,
  OutcomeUnknown,
  OutOfBounds,
  PatchFailed,
  type StatecarError,
  Unavailable,
} from "./errors.js";
import { encode } from "./values.js";

export type Parameters = Record<string, string | undefined>;

export interface Call {
  method: "GET" | "POST" | "PATCH";
  path: string;
  query?: Parameters;
  body?: unknown;
  headers?: Record<string, string>;
  timeout?: number;
  writes?: boolean;
  mayResend?: boolean;
}

export interface Reply {
  status: number;
  etag?: string;
  body: Buffer;
}

// The sidecar keeps these as the reply to an idempotency key, so they also speak for an earlier try.
const SETTLED = [Conflict, OutOfBounds, PatchFailed, IdempotencyKeyReused];
const NEVER_SENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];
const SILENCE_SECONDS = 45; // three of a watch's heartbeats

/** In seconds, like every time here. */
export const now = () => performance.now() / 1000;

/** Ends early if the signal aborts. */
export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  await delay(Math.max(0, seconds * 1000), undefined, { signal }).catch(() => {});
}

export function pauseAfter(failures: number): number {
  return Math.min(0.01 * 2 ** failures, 1) * (0.5 + Math.random() / 2);
}

const variable = (name: string) => process.env[name]?.trim();

function findSidecar(): string {
  const port = variable("STATECAR_HTTP_PORT"); // behind daprd, whose own address is in the others
  if (port) return `127.0.0.1:${port}`;
  return variable("DAPR_HTTP_ENDPOINT") || `127.0.0.1:${variable("DAPR_HTTP_PORT") || 3500}`;
}

export class Link {
  readonly #base: string;
  readonly #headers: Record<string, string> = { "content-type": "application/json" };

  constructor(
    endpoint: string | undefined,
    token: string | undefined,
    readonly timeout: number,
    readonly retryFor: number,
  ) {
    const address = endpoint || findSidecar();
    this.#base = (address.includes("://") ? address : `http://${address}`).replace(/\/$/, "");
    if (!/^https?:\/\/[^@]+$/i.test(this.#base) || !URL.canParse(this.#base)) {
      throw new TypeError("the sidecar's address must be like http://127.0.0.1:3500");
    }
    token = token?.trim() ?? variable("DAPR_API_TOKEN");
    if (token && /\p{Cc}/u.test(token)) throw new TypeError("the API token has a control character");
    if (token) this.#headers["dapr-api-token"] = Buffer.from(token).toString("latin1");
  }

  async call(call: Call): Promise<Reply> {
    const [url, request] = this.#prepare(call);
    const giveUp = now() + this.retryFor;
    let doubt: StatecarError | undefined;
    for (let failures = 0; ; failures++) {
      let error: StatecarError;
      try {
        const signal = AbortSignal.timeout(Math.ceil(Math.max(0, call.timeout ?? this.timeout) * 1000));
        const reply = await fetch(url, { ...request, signal });
        const body = Buffer.from(await reply.arrayBuffer());
        if (reply.ok) return { status: reply.status, etag: reply.headers.get("etag") ?? undefined, body };
        error = errorIn(reply.status, body.toString(), call.writes ?? false);
      } catch (cause) {
        error = this.#noAnswer(cause, call.writes);
      }
      if (error.mayHaveWritten) doubt = error;
      const isTransient = error instanceof Unavailable || error instanceof OutcomeUnknown;
      if (!(isTransient && call.mayResend && now() < giveUp)) {
        // Even if this try wrote nothing, an earlier one may have.
        throw doubt && !SETTLED.some((kind) => error instanceof kind) ? doubt : error;
      }
      await sleep(pauseAfter(failures));
    }
  }

  /** Ends with Unavailable if the stream breaks, falls silent or is stopped by the signal. */
  async *stream(call: Call, signal?: AbortSignal): AsyncGenerator<string> {
    const [url, request] = this.#prepare(call);
    const connection = new AbortController();
    const close = () => connection.abort();
    const heard = async <T>(waiting: Promise<T>) => {
      const timer = setTimeout(close, SILENCE_SECONDS * 1000);
      try {
        return await waiting;
      } catch (cause) {
        throw this.#noAnswer(cause, false);
      } finally {
        clearTimeout(timer);
      }
    };
    signal?.addEventListener("abort", close);
    try {
      const reply = await heard(fetch(url, { ...request, signal: connection.signal }));
      if (!reply.ok || !reply.body) throw errorIn(reply.status, await heard(reply.text()), false);
      const [reader, decoder] = [reply.body.getReader(), new TextDecoder()];
      for (let piece; (piece = (await heard(reader.read())).value); ) yield decoder.decode(piece, { stream: true });
      throw new Unavailable("the sidecar ended the stream");
    } finally {
      signal?.removeEventListener("abort", close);
      close();
    }
  }

  #prepare({ method, path, query = {}, body, headers }: Call): [string, RequestInit] {
    const parameters = Object.entries(query).flatMap(([name, value]) =>
      value === undefined ? [] : `${encodeURIComponent(name)}=${encodeURIComponent(value)}`,
    );
    return [
      this.#base + path + (parameters.length ? `?${parameters.join("&")}` : ""),
      {
        method,
        headers: new Headers({ ...this.#headers, ...headers }),
        body: body === undefined ? body : encode(body),
        redirect: "manual",
      },
    ];
  }

  #noAnswer(failure: any, writes = false): StatecarError {
    const cause = failure.cause ?? failure;
    const kind = writes && !NEVER_SENT.includes(cause.code) ? OutcomeUnknown : Unavailable;
    return new kind(`no answer from a sidecar at ${this.#base}: ${cause.message}`, "", { cause });
  }
}
