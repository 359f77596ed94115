/** Every way in which a call can fail. */
export class StatecarError extends Error {
  /** False is a promise that the call changed nothing. */
  readonly mayHaveWritten: boolean = false;

  /** `reason` is the sidecar's word for the cause, such as SCAN_LIMIT. */
  constructor(
    message: string,
    readonly reason = "",
    options?: { cause?: unknown },
  ) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** Bad input, a missing or misconfigured store, or a call that is not allowed. */
export class BadRequest extends StatecarError {}
/** An ETag, `ifAbsent` or check did not hold. */
export class Conflict extends StatecarError {}
/** An increment would have passed its `min` or `max`. */
export class OutOfBounds extends StatecarError {}
/** The patch does not apply to the value. */
export class PatchFailed extends StatecarError {}
/** The key has been used for another request. */
export class IdempotencyKeyReused extends StatecarError {}
/** Another owner held the lock for the whole wait. */
export class LockBusy extends StatecarError {}
/** The write needed a lock that has expired or been released. */
export class LockNotHeld extends StatecarError {}
/** The sidecar or the store is down or full. Try again. */
export class Unavailable extends StatecarError {}
/** A read failed in a way that a retry will not mend. */
export class StoreFailure extends StatecarError {}

/** The lock was lost before its callback ended. The writes that succeeded in the callback stand. */
export class LockLost extends StatecarError {
  override readonly mayHaveWritten = true;
}

/** The write may have been applied. Read to find out, or repeat it under the same idempotency key. */
export class OutcomeUnknown extends StatecarError {
  override readonly mayHaveWritten = true;
}

const BY_REASON = new Map<string, typeof StatecarError>([
  ["OUT_OF_BOUNDS", OutOfBounds],
  ["PATCH_FAILED", PatchFailed],
  ["IDEMPOTENCY_KEY_REUSED", IdempotencyKeyReused],
  ["LOCK_NOT_HELD", LockNotHeld],
  ["STORE_UNAVAILABLE", Unavailable],
  ["OVERLOADED", Unavailable],
  ["VALUE_UNREADABLE", StoreFailure],
  ["DAPR_STATE_TRANSACTIONS_NOT_SUPPORTED", BadRequest],
]);

export function errorIn(status: number, body: string, writes: boolean): StatecarError {
  if (status === 401) return new BadRequest("the sidecar wants its API token: set DAPR_API_TOKEN");
  let content;
  try {
    content = JSON.parse(body);
  } catch {}
  const message = content?.message ?? `the reply was ${status}: ${JSON.stringify(body.slice(0, 200))}`;
  const reason = content?.details?.[0]?.reason ?? content?.errorCode ?? "";
  return new (BY_REASON.get(reason) ?? byStatus(status, writes))(message, reason);
}

function byStatus(status: number, writes: boolean): typeof StatecarError {
  if (status === 409) return Conflict;
  if (status < 500 || status === 501) return BadRequest;
  return writes ? OutcomeUnknown : StoreFailure;
}
