export {
  BadRequest,
  Conflict,
  IdempotencyKeyReused,
  LockBusy,
  LockLost,
  LockNotHeld,
  OutcomeUnknown,
  OutOfBounds,
  PatchFailed,
  StatecarError,
  StoreFailure,
  Unavailable,
} from "./errors.js";
export type { Lock, LockOptions } from "./locks.js";
export type { IncrementOptions, Operation, Patch, SaveOptions } from "./operations.js";
export { type Guards, type Query, type Range, type Settings, Store } from "./store.js";
export { type Entry, ExactNumber } from "./values.js";
export type { WatchEvent } from "./watch.js";
