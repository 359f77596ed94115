/** A watch that outlives its connections. */
import { errorIn, Unavailable } from "./errors.js";
import { type Call, type Link, now, pauseAfter, sleep } from "./link.js";
import { decode, type Item, valueInItem } from "./values.js";

/** `synced` ends the current state, at the start and after each reconnection. */
export type WatchEvent<T = unknown> =
  | { kind: "put"; key: string; value: T; etag?: string }
  | { kind: "delete"; key: string }
  | { kind: "unreadable"; key: string; cause: string }
  | { kind: "synced" };

export async function* watch<T>(link: Link, call: Call, signal?: AbortSignal): AsyncGenerator<WatchEvent<T>> {
  const etags = new Map<string, string | undefined>();
  let giveUp = now() + link.retryFor; // so that a wrong address is an error
  for (let failures = 0; !signal?.aborted; failures++) {
    const unconfirmed = new Set(etags.keys());
    try {
      for await (const event of eventsIn<T>(link.stream(call, signal))) {
        giveUp = Infinity;
        if (event.kind === "synced") {
          for (const key of unconfirmed) {
            etags.delete(key);
            yield { kind: "delete", key };
          }
          unconfirmed.clear();
          failures = 0;
        } else {
          unconfirmed.delete(event.key);
          const etag = event.kind === "put" ? event.etag : undefined;
          if (etag && etags.get(event.key) === etag) continue;
          if (event.kind === "delete") etags.delete(event.key);
          else etags.set(event.key, etag);
        }
        yield event;
      }
    } catch (error) {
      if (signal?.aborted) return;
      if (!(error instanceof Unavailable) || now() >= giveUp) throw error;
    }
    await sleep(pauseAfter(failures), signal);
  }
}

async function* eventsIn<T>(pieces: AsyncIterable<string>): AsyncGenerator<WatchEvent<T>> {
  let [rest, name] = ["", ""];
  for await (const piece of pieces) {
    const lines = piece.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop()!;
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice("event: ".length);
      if (!line.startsWith("data: ")) continue;
      const data = line.slice("data: ".length);
      if (name === "error") throw errorIn(400, data, false);
      const item: Item = decode(data);
      if (name === "synced") yield { kind: name };
      else if (name === "delete") yield { kind: name, key: item.key };
      else if (item.error) yield { kind: "unreadable", key: item.key, cause: item.error };
      else if (name === "put") yield { kind: name, key: item.key, value: valueInItem(item, "value"), etag: item.etag };
    }
  }
}
