/** JSON that loses no digit. */
import { StoreFailure } from "./errors.js";

export interface Entry<T = unknown> {
  key: string;
  /** Parsed JSON; a Uint8Array if another client saved something that is not JSON. */
  value: T;
  etag?: string;
}

/** A JSON number that a `number` cannot hold, such as a 64-bit id. It is saved again digit for digit. */
export class ExactNumber {
  constructor(readonly text: string) {
    if (!/^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text)) throw new TypeError("not a JSON number");
  }

  toString(): string {
    return this.text;
  }
}

/** A value inside a reply of the sidecar's. */
export interface Item {
  key: string;
  data?: unknown;
  value?: unknown;
  etag?: string;
  error?: string;
  metadata?: { encoding?: string };
}

// Such a number passes through JSON.parse and JSON.stringify as a string that starts with this.
const MARK = crypto.randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]*)"`, "g");
const MAY_BE_INEXACT = /[\d.]{16}|\de[+-]?\d{3}/i;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.e+-]*/gi;

export function encode(content: unknown): string {
  return JSON.stringify(content, (_, value) => {
    if (value instanceof ExactNumber || typeof value === "bigint") return MARK + value;
    // JSON.stringify would quietly save something else in their place.
    const isLost = value instanceof Map || value instanceof Set || value instanceof Promise;
    if (isLost || ArrayBuffer.isView(value) || (typeof value === "number" && !Number.isFinite(value))) {
      throw new TypeError(`JSON cannot hold this ${value.constructor.name}`);
    }
    return value;
  }).replace(MARKED, "$1");
}

export function decode(text: string): any {
  const parsed = JSON.parse(text);
  if (!MAY_BE_INEXACT.test(text)) return parsed;
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    token[0] === '"' || digitsOf(token) === digitsOf(String(Number(token))) ? token : `"${MARK}${token}"`,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? new ExactNumber(value.slice(MARK.length)) : value,
  );
}

/** The significant digits, which are the same however a number is written. */
function digitsOf(number: string): string {
  return /[1-9](\d*[1-9])?/.exec(number.split(/e/i)[0].replace(".", ""))?.[0] ?? "";
}

export function valueInBody(body: Buffer): any {
  try {
    return decode(new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(body));
  } catch {
    return new Uint8Array(body);
  }
}

export function valueInItem(item: Item, field: "data" | "value"): any {
  const encoding = item.metadata?.encoding;
  if (!encoding) return item[field];
  return new Uint8Array(Buffer.from(item[field] as string, encoding === "base64" ? "base64" : "utf8"));
}

export function entryIn<T>(item: Item): Entry<T> {
  if (item.error) throw new StoreFailure(`key ${JSON.stringify(item.key)}: ${item.error}`, "VALUE_UNREADABLE");
  return { key: item.key, value: valueInItem(item, "data"), etag: item.etag };
}
