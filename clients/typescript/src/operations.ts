/** The operations of a transaction. Times are in seconds. */
import type { ExactNumber } from "./values.js";

export type Amount = number | bigint | ExactNumber;

/** An object is a JSON Merge Patch, and an array a JSON Patch. */
export type Patch = Record<string, unknown> | { op: string; path: string; from?: string; value?: unknown }[];

export interface SaveOptions {
  etag?: string;
  ifAbsent?: boolean;
  ttl?: number;
}

export interface IncrementOptions {
  by?: Amount;
  path?: string;
  min?: Amount;
  max?: Amount;
  createTtl?: number;
}

export type Operation = { key: string } & (
  | ({ op: "save"; value: unknown } & SaveOptions)
  | { op: "delete"; etag?: string }
  | ({ op: "increment" } & IncrementOptions)
  | { op: "patch"; patch: Patch; etag?: string }
  | { op: "check"; etag?: string; exists?: boolean }
);

/** Plain JavaScript has no compiler to catch a mistyped option, and skipping one could lose a guard. */
export function refuseUnknown(options: object): void {
  const [name] = Object.keys(options);
  if (name) throw new TypeError(`the option ${JSON.stringify(name)} is unknown`);
}

export function requestOf(operation: Operation): object {
  switch (operation.op) {
    case "save": {
      const { op, key, value, etag, ifAbsent, ttl, ...unknown } = operation;
      refuseUnknown(unknown);
      if (value === undefined) throw new TypeError("the value to save is undefined");
      if (etag && ifAbsent) throw new TypeError("give etag or ifAbsent, not both");
      const options = ifAbsent ? { concurrency: "first-write" } : undefined;
      return { key, value, etag, options, metadata: ttl === undefined ? ttl : { ttlInSeconds: String(ttl) } };
    }
    case "delete": {
      const { op, key, etag, ...unknown } = operation;
      refuseUnknown(unknown);
      return { key, etag };
    }
    case "increment": {
      const { op, key, by, path, min, max, createTtl, ...unknown } = operation;
      refuseUnknown(unknown);
      return { key, by, path, min, max, createTtlInSeconds: createTtl };
    }
    case "patch": {
      const { op, key, patch, etag, ...unknown } = operation;
      refuseUnknown(unknown);
      return { key, etag, [Array.isArray(patch) ? "jsonPatch" : "mergePatch"]: patch };
    }
    case "check": {
      const { op, key, etag, exists, ...unknown } = operation;
      refuseUnknown(unknown);
      return { key, etag, exists };
    }
    default:
      throw new TypeError("op must be save, delete, increment, patch or check");
  }
}
