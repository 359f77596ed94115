// Needs a sidecar with the stores "store" and "ordered": tests/clients/test_typescript.py starts one.
import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { test, type TestContext } from "node:test";
import * as sc from "statecar-client";

const port = Number(process.env.DAPR_HTTP_PORT);
const store = new sc.Store("store");
const newKey = () => crypto.randomUUID();

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

/** The same store, behind a proxy that fails on request. */
async function behindProxy(t: TestContext, settings: sc.Settings = {}) {
  const sockets = new Set<Socket>();
  const server = createServer((client) => {
    const sidecar = connect(port, "127.0.0.1");
    for (const socket of [client, sidecar]) {
      sockets.add(socket.on("error", () => {}).on("close", () => [client, sidecar].map((end) => end.destroy())));
    }
    client.on("data", (data) => proxy.stalled || sidecar.write(data));
    sidecar.on("data", (data) => {
      const onReply = proxy.onNextReply;
      proxy.onNextReply = undefined;
      if (onReply) onReply();
      else client.write(data);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const proxy = {
    store: new sc.Store("store", { endpoint: `127.0.0.1:${(server.address() as AddressInfo).port}`, ...settings }),
    stalled: false,
    onNextReply: undefined as (() => void) | undefined,
    cut: () => sockets.forEach((socket) => socket.destroy()),
    close: () => void (server.close(), proxy.cut()),
  };
  t.after(proxy.close);
  return proxy;
}

test("finding the sidecar", async (t) => {
  const gone = createServer();
  await once(gone.listen(0, "127.0.0.1"), "listening");
  const nowhere = String((gone.address() as AddressInfo).port);
  gone.close();
  const before = process.env;
  t.after(() => (process.env = before));
  const save = (env: object, settings = {}) => {
    process.env = { ...before, DAPR_HTTP_PORT: nowhere, ...env };
    return new sc.Store("store", settings).save(newKey(), 1);
  };
  await assert.rejects(save({}), { name: "Unavailable", mayHaveWritten: false });
  assert.ok(await save({ DAPR_HTTP_ENDPOINT: `http://127.0.0.1:${port}/` }));
  assert.ok(await save({ DAPR_HTTP_ENDPOINT: `http://127.0.0.1:${nowhere}`, STATECAR_HTTP_PORT: `${port}` }));
  await assert.rejects(save({ DAPR_HTTP_PORT: `${port}` }, { token: "wrong" }), sc.BadRequest);
  assert.throws(() => save({ DAPR_HTTP_ENDPOINT: "unix:///tmp/socket" }), /address/);
});

test("ETags", async () => {
  const key = newKey();
  assert.equal(await store.get(key), undefined);
  const first = await store.save(key, null, { ifAbsent: true });
  assert.deepEqual(await store.get(key), { key, value: null, etag: first });
  const second = await store.save(key, { a: 1 }, { etag: first, ttl: 60 });
  await assert.rejects(store.save(key, 2, { etag: first }), { name: "Conflict", mayHaveWritten: false });
  await assert.rejects(store.save(key, 2, { ifAbsent: true }), sc.Conflict);
  await assert.rejects(store.patch(key, { a: 2 }, { etag: first }), sc.Conflict);
  await assert.rejects(store.delete(key, { etag: first }), sc.Conflict);
  await store.delete(key, { etag: second });
  assert.equal(await store.get(key), undefined);
});

test("any text is a key", async () => {
  for (const key of [".", "..", "a/../b", "/", "a\\b", "bulk", "50%2F", "a b+c?d#e&f=g", " x ", "é😀\u2028\n"]) {
    await store.withLock(key, (lock) => store.save(key, { a: key }, { lock, idempotencyKey: `node ${key}` }));
    assert.deepEqual((await store.patch(key, { b: 1 })).value, { a: key, b: 1 });
    assert.deepEqual((await store.get(key))?.value, { a: key, b: 1 });
    assert.ok((await all(store.keys({ prefix: key }))).includes(key));
    for await (const event of store.watch({ key })) {
      assert.equal(event.kind === "put" && event.key, key);
      break;
    }
    await store.delete(key);
    assert.equal(await store.get(key), undefined);
  }
});

test("an update changes no digit of the rest", async () => {
  const key = newKey();
  const exact = ["9007199254740993", "0.12345678901234567890123", "1e999", "-1e-999"];
  const value = { exact: exact.map((text) => new sc.ExactNumber(text)), near: [0.1 + 0.2, 1e21, 0], text: exact[0] };
  await store.save(key, value);
  await store.update<object>(key, (old) => ({ ...old, seen: true }));
  assert.deepEqual((await store.get(key))?.value, { ...value, seen: true });
  assert.equal(String(await store.increment(newKey(), { by: 2n ** 60n + 1n })), "1152921504606846977");
});

test("input that would lose data is refused", async () => {
  const key = newKey();
  for (const value of [undefined, NaN, new Map(), new Uint8Array(1)]) {
    await assert.rejects(store.save(key, value), TypeError);
  }
  await assert.rejects(store.increment(key, { idempotencyKey: " " }), TypeError);
  // @ts-expect-error
  await assert.rejects(store.increment(key, 5), /by/);
  // @ts-expect-error
  await assert.rejects(store.save(key, 1, { eTag: "1" }), /eTag/);
  assert.equal(await store.get(key), undefined);
});

test("racing updates lose nothing", async () => {
  const key = newKey();
  await Promise.all(Array.from({ length: 15 }, () => store.update<number>(key, (old = 0) => old + 1)));
  assert.equal((await store.get(key))?.value, 15);
});

test("counters, patches and transactions", async () => {
  const key = newKey();
  assert.equal(await store.increment(key, { by: 2, path: "stock", createTtl: 60 }), 2);
  await assert.rejects(store.increment(key, { by: -3, path: "stock", min: 0 }), sc.OutOfBounds);
  await assert.rejects(store.patch(key, [{ op: "test", path: "/stock", value: 0 }]), sc.PatchFailed);
  const operations: sc.Operation[] = [
    { op: "check", key: `${key}-order`, exists: false },
    { op: "increment", key, by: -1, path: "stock", min: 0 },
    { op: "patch", key, patch: { sold: true } },
    { op: "save", key: `${key}-order`, value: 1 },
    { op: "delete", key: `${key}-cart` },
  ];
  assert.deepEqual(await store.transact(operations), [undefined, 1, { stock: 1, sold: true }, undefined, undefined]);
  await assert.rejects(store.transact(operations), sc.Conflict);
});

test("iterators cross pages", async () => {
  const [ordered, prefix] = [new sc.Store("ordered"), newKey()];
  const names = Array.from({ length: 1005 }, (_, n) => prefix + String(n).padStart(4, "0"));
  await ordered.transact(names.map((key, n) => ({ op: "save", key, value: { n } })));
  assert.deepEqual(await all(ordered.keys({ prefix })), names);
  assert.deepEqual((await all(ordered.entries({ prefix }))).map((entry) => entry.key), names);
  const range = { start: names[1], end: names[3], reverse: true };
  assert.deepEqual(await all(ordered.keys(range)), [names[2], names[1]]);
  const query: sc.Query = { filter: { LT: { n: 5 } }, sort: [{ key: "n", order: "DESC" }], prefix, pageSize: 2 };
  assert.deepEqual((await all(ordered.query<{ n: number }>(query))).map((entry) => entry.value.n), [4, 3, 2, 1, 0]);
  assert.deepEqual(await all(ordered.query({ filter: { LT: { n: 0 } }, prefix })), []);
});

test("a write is resent only with an idempotency key", async (t) => {
  const [proxy, key] = [await behindProxy(t), newKey()];
  proxy.onNextReply = proxy.cut;
  await assert.rejects(proxy.store.increment(key), { name: "OutcomeUnknown", mayHaveWritten: true });
  proxy.onNextReply = proxy.cut;
  assert.equal(await proxy.store.increment(key, { idempotencyKey: key }), 2);
  proxy.onNextReply = proxy.cut;
  assert.equal((await proxy.store.get(key))?.value, 2);
  await assert.rejects(store.increment(key, { by: 5, idempotencyKey: key }), sc.IdempotencyKeyReused);
});

test("a refused repeat does not hide a write", async (t) => {
  const [proxy, key] = [await behindProxy(t, { retryFor: 1 }), newKey()];
  proxy.onNextReply = proxy.close;
  await assert.rejects(proxy.store.increment(key, { idempotencyKey: key }), sc.OutcomeUnknown);
  assert.equal((await store.get(key))?.value, 1);
});

test("a watch reconnects and gives only what changed", async (t) => {
  const [proxy, prefix, stop] = [await behindProxy(t), newKey(), new AbortController()];
  const large = "é".repeat(100_000);
  for (const name of "abc") await store.save(prefix + name, large);
  const changes = [];
  for await (const event of proxy.store.watch({ prefix, signal: stop.signal })) {
    if (event.kind !== "synced") {
      changes.push([event.kind, event.key.slice(-1), "value" in event && event.value]);
      if (changes.length === 5) stop.abort();
    } else if (changes.length === 3 && (await store.get(`${prefix}a`))) {
      proxy.cut();
      await store.delete(`${prefix}a`);
      await store.save(`${prefix}b`, 2);
    }
  }
  assert.deepEqual(changes.slice(0, 3).sort(), [..."abc"].map((name) => ["put", name, large]));
  assert.deepEqual(changes.slice(3).sort(), [["delete", "a", false], ["put", "b", 2]]);
  await assert.rejects(new sc.Store("missing").watch().next(), sc.BadRequest);
});

test("a lock excludes and renews itself", async () => {
  const key = newKey();
  const hold = async (lock: sc.Lock) => {
    await assert.rejects(store.withLock(key, () => {}, { wait: 4 }), sc.LockBusy);
    await store.save(key, 1, { lock });
    return lock;
  };
  const lock = await store.withLock(key, hold, { ttl: 3 });
  await assert.rejects(store.save(key, 2, { lock }), sc.LockNotHeld);
  await assert.rejects(store.withLock(key, () => Promise.reject(new RangeError()), { wait: 0 }), RangeError);
  assert.ok((await store.withLock(key, (later) => later.fencingToken, { wait: 0 })) > lock.fencingToken);
});

test("a holder that is cut off is told, and none of its writes land", async (t) => {
  const [proxy, key] = [await behindProxy(t), newKey()];
  const hold = async (lock: sc.Lock) => {
    proxy.stalled = true;
    await once(lock.signal, "abort");
    assert.ok(lock.lost);
    await store.withLock(key, () => {});
    await assert.rejects(store.save(key, 1, { lock }), sc.LockNotHeld);
    await assert.rejects(store.delete(key, { lock }), sc.LockNotHeld);
    await assert.rejects(store.update(key, () => 1, { lock }), sc.LockNotHeld);
    await assert.rejects(store.patch(key, { a: 1 }, { lock }), sc.LockNotHeld);
    await assert.rejects(store.increment(key, { lock }), sc.LockNotHeld);
    await assert.rejects(store.transact([{ op: "save", key, value: 1 }], { lock }), sc.LockNotHeld);
    proxy.stalled = false;
  };
  await assert.rejects(proxy.store.withLock(key, hold, { ttl: 1 }), sc.LockLost);
  assert.equal(await store.get(key), undefined);
});

test("a grant whose reply is lost is released", async (t) => {
  const [proxy, key] = [await behindProxy(t), newKey()];
  proxy.onNextReply = proxy.cut;
  await assert.rejects(proxy.store.withLock(key, () => {}), sc.OutcomeUnknown);
  assert.equal(await store.withLock(key, (lock) => lock.lost, { wait: 0 }), false);
});
