"""The behaviour that every store must show. Subclass `StoreConformance` and add a `harness` fixture."""

import asyncio
import time
import uuid
from collections.abc import Awaitable

import pytest

from statecar.errors import (
    BadRequest,
    BulkFailure,
    Conflict,
    NotSupported,
    OutcomeUnknown,
    TooLarge,
    TooManyOperations,
    Unavailable,
)
from statecar.state.limits import MAX_KEY_BYTES
from statecar.state.reads import ReadOptions
from statecar.stores.base import Record
from statecar.testing.edits import EditConformance
from statecar.testing.harness import STORE, Client, Harness, eventually, open_client
from statecar.testing.keyspace import KeyspaceConformance
from statecar.testing.locks import LockConformance
from statecar.testing.queries import QueryConformance
from statecar.testing.suite import conflicts, exact, require
from statecar.testing.updates import UpdateConformance

JSON_VALUES = [
    b'"text"',
    b'""',
    b"null",
    b"true",
    b"0",
    b"-0.0",
    b"1.10",
    b"1e400",
    b"1E+2",
    b"0.1234567890123456789012345",
    b"9007199254740993",
    b"123456789012345678901234567890123456789012345",
    b"[]",
    b"{}",
    b'{"a":{"b":[1,2.50,{"c":null}]},"n":18446744073709551617}',
    b'{"$set":{"a.b":"$value"},"_id":"$$NOW","$date":1,"":0}',
    b'{"twice":1,"twice":2}',
    b'"quote \\" slash \\\\ line \\n nul \\u0000"',
    b'{"nul":"\\u0000"}',
    '{"é":"日本語 😀"}'.encode(),
    b'"\'; DROP TABLE state; --"',
    b"[" * 120 + b"]" * 120,
]
BYTE_VALUES = [b"", b"plain text", bytes(range(256)), b'{"a": 1.0 }', b'"quoted"', b"aGk=", b"\xff\xfe"]
KEYS = [
    *("a", "A", "a ", " a", "a b", "a+b", "a%2Fb", "a/b", "a//b", "/a", "a/", ".", "..", "a/../b", "a\\b"),
    *("a?b#c", "a*", "a_", "a%", "[a]", "{a}", "a|b", "|a", "a|", "a'b\"c", "a\nb", "$a", "__a__"),
    *("é", "e\u0301", "e", "日本語", "😀", "😁"),
]


async def listed(client: Client, prefix: str, limit: int, *, strong: bool = False) -> list[str]:
    store, keys, cursor = client.store, [], None
    while True:
        page = await client.driver.scan(store.plan.prefix + prefix, cursor, limit, strong)
        assert store.plan.capabilities.scan_repeats or len(page.keys) <= limit
        keys += [key.removeprefix(store.plan.prefix) for key in page.keys]
        if (cursor := page.cursor) is None:
            return sorted(set(keys) if store.plan.capabilities.scan_repeats else keys)


class StoreConformance(
    EditConformance, KeyspaceConformance, LockConformance, QueryConformance, UpdateConformance
):
    async def test_save_get_delete(self, client: Client) -> None:
        assert await client.get("k") is None
        await client.delete("k")
        etag = await client.save("k", b'{"a":1,"b":2}')
        record = await client.get("k")
        assert record is not None
        assert (record.etag, record.expires_at) == (etag, None)
        assert etag.isascii()
        assert etag.isprintable()
        assert '"' not in etag
        await client.save("k", b'{"a":3}')
        assert exact(await client.value("k") or b"") == exact(b'{"a":3}')
        await client.delete("k")
        assert await client.get("k") is None

    async def test_json_comes_back_digit_for_digit(self, client: Client) -> None:
        for value in JSON_VALUES:
            await client.save("k", value)
            assert exact(await client.value("k") or b"") == exact(value), value

    async def test_bytes_come_back_unchanged(self, client: Client) -> None:
        for value in BYTE_VALUES:
            await client.save("k", value, is_json=False)
            assert await client.value("k") == value

    async def test_space_around_unlabelled_json_is_kept(self, client: Client) -> None:
        for value in (b" 1", b"42\n", b'{"a":1}\n', b'\n"text"'):
            await client.save("k", value, is_json=None)
            assert await client.value("k") == value

    async def test_keys_that_differ_stay_apart(self, client: Client) -> None:
        for number, key in enumerate(KEYS):
            await client.save(key, b"%d" % number, concurrency="first-write")
        assert [await client.value(key) for key in KEYS] == [b"%d" % number for number in range(len(KEYS))]
        if client.store.plan.capabilities.scan:
            assert await listed(client, "", 7) == sorted(KEYS)
        for key in KEYS:
            await client.delete(key)
            assert await client.get(key) is None

    async def test_a_key_with_nul_is_kept_or_refused(self, client: Client) -> None:
        await client.save("a", b"1")
        try:
            await client.save("a\0b", b"2")
        except BadRequest:
            pass
        else:
            assert await client.value("a\0b") == b"2"
        assert await client.value("a") == b"1"

    async def test_apps_do_not_see_each_other(self, harness: Harness, client: Client, app_id: str) -> None:
        async with open_client(harness, app_id + "x") as other:
            await client.save("k", b"1")
            assert await other.get("k") is None
            await other.save("k", b"2")
            if client.store.plan.capabilities.scan:
                assert await listed(client, "", 10) == ["k"]
            await other.delete("k")
        assert await client.value("k") == b"1"

    async def test_the_longest_key(self, client: Client) -> None:
        plan = client.store.plan
        room = min((plan.capabilities.max_key_bytes or 10**6) - len(plan.prefix), MAX_KEY_BYTES)
        key = "".join(uuid.uuid4().hex for _ in range(room // 32 + 1))[:room]
        await client.save(key, b"1")
        assert await client.value(key) == b"1"
        with pytest.raises(BadRequest, match="key length limit"):
            await client.save(key + "x", b"1")

    async def test_the_largest_value(self, client: Client) -> None:
        most = client.store.plan.capabilities.max_value_bytes
        value = b'"' + b"x" * (min(most or 2**22, 2**22) - 2) + b'"'
        await client.save("k", value)
        assert await client.value("k") == value
        if most:
            with pytest.raises(TooLarge):
                await client.save("k", b"x" * (most + 1), is_json=False)

    async def test_a_write_needs_the_current_etag(self, client: Client) -> None:
        first = await client.save("k", b"1")
        second = await client.save("k", b"2", etag=first)
        for wrong in (
            first,
            "0",
            "1",
            "-1",
            "*",
            "not an etag",
            "é\"\n'",
            "9" * 30,
            f"0{second}",
            f"{second} ",
        ):
            if wrong != second:
                assert await conflicts(client.save("k", b"3", etag=wrong)), wrong
                assert await conflicts(client.delete("k", etag=wrong)), wrong
        assert await client.get("k") == Record(b"2", second)
        await client.delete("k", etag=second)
        assert await client.get("k") is None
        assert await conflicts(client.save("k", b"4", etag=second))
        assert await conflicts(client.delete("k", etag=second))
        assert await client.get("k") is None

    async def test_last_write_skips_the_check(self, client: Client) -> None:
        stale = await client.save("k", b"1", concurrency="first-write")
        await client.save("k", b"2")
        await client.save("k", b"3", etag=stale, concurrency="last-write")
        assert await client.value("k") == b"3"

    async def test_create_only(self, client: Client) -> None:
        await client.save("k", b"1")
        assert await conflicts(client.save("k", b"2", concurrency="first-write"))
        assert await client.value("k") == b"1"
        await client.delete("k")
        await client.save("k", b"3", concurrency="first-write")
        assert await client.value("k") == b"3"

    @pytest.mark.parametrize(
        "between", [[b"1"], [b"2", b"1"], [None, b"1"]], ids=["same", "a-b-a", "recreate"]
    )
    async def test_an_old_etag_never_matches_again(self, client: Client, between: list[bytes | None]) -> None:
        gap = "recreate" if None in between else "same-value"
        if gap in client.store.plan.capabilities.etag_gaps:
            pytest.skip(f"the store declares the ETag gap {gap}")
        old = await client.save("k", b"1")
        for value in between:
            await client.service.write(STORE, [client.change("k", value)])
        assert await conflicts(client.save("k", b"9", etag=old))

    async def test_one_of_fifty_racing_creates_wins(self, client: Client, second: Client) -> None:
        racers = [(client, second)[n % 2].save("k", b"%d" % n, concurrency="first-write") for n in range(50)]
        lost = await asyncio.gather(*map(conflicts, racers))
        assert lost.count(False) == 1
        assert await client.value("k") == b"%d" % lost.index(False)

    async def test_read_modify_write_loses_no_update(self, client: Client, second: Client) -> None:
        async def add_one(through: Client) -> bool:
            record = await through.get("n")
            assert record is not None
            return not await conflicts(through.save("n", b"%d" % (int(record.value) + 1), etag=record.etag))

        async def add_three(through: Client) -> None:
            for _ in range(3):
                while not await add_one(through):
                    pass

        await client.save("n", b"0")
        await asyncio.gather(*(add_three((client, second)[n % 2]) for n in range(16)))
        assert await client.value("n") == b"48"

    async def test_racing_plain_saves_never_conflict(self, client: Client, second: Client) -> None:
        etags = await asyncio.gather(*((client, second)[n % 2].save("k", b"%d" % n) for n in range(16)))
        record = await client.get("k")
        assert record is not None
        assert len(set(etags)) == 16
        assert record.etag == etags[int(record.value)]

    async def test_large_values_among_small_ones(self, client: Client) -> None:
        large = min(300_000, (client.store.plan.capabilities.max_value_bytes or 2**20) // 2)
        values = {f"k{n}": b'"%d%s"' % (n, b"x" * (large if n % 3 else 0)) for n in range(15)}
        for key, value in values.items():
            await client.save(key, value)
        keys = ["absent", *values, "k1", "absent"]
        expected = [await client.get(key) for key in keys]
        assert [record and record.value for record in expected] == list(map(values.get, keys))
        assert await asyncio.gather(*map(client.get, keys)) == expected
        options = ReadOptions(metadata=client.metadata, latest=True)
        assert await client.service.get_many(STORE, keys, options) == expected

    async def test_bulk(self, client: Client) -> None:
        await client.service.write(STORE, [client.change(f"k{n}", b"%d" % n) for n in range(0, 140, 2)])
        keys = [f"k{n}" for n in range(140)] + ["k0", "k0"]
        found = await client.service.get_many(STORE, keys, ReadOptions(metadata=client.metadata))
        expected = [None if n % 2 else b"%d" % n for n in range(140)] + [b"0", b"0"]
        assert [item.value if isinstance(item, Record) else item for item in found] == expected
        with pytest.raises(BulkFailure) as caught:
            await client.service.write(
                STORE, [client.change(key, b"-1", concurrency="first-write") for key in ("k0", "k1", "k2")]
            )
        assert [(key, type(error)) for key, error in caught.value.failures] == [
            ("k0", Conflict),
            ("k2", Conflict),
        ]
        assert [await client.value(key) for key in ("k0", "k1", "k2")] == [b"0", b"-1", b"2"]

    async def test_strong_is_honoured_or_refused(self, client: Client, second: Client) -> None:
        if not client.store.plan.capabilities.strong:
            with pytest.raises(NotSupported):
                await client.save("k", b"1", consistency="strong")
            return
        etag = await client.save("k", b"1", consistency="strong")
        assert await second.get("k", "strong") == Record(b"1", etag)
        await client.delete("k", consistency="strong")
        assert await second.get("k", "strong") is None

    async def test_what_is_not_declared_is_refused(self, client: Client) -> None:
        capabilities = client.store.plan.capabilities
        for declared, call in (
            (capabilities.ttl, lambda: client.save("k", b"1", ttl=60)),
            (capabilities.transactions, lambda: client.transact(client.change("k", b"1"))),
        ):
            await client.delete("k")
            outcome = (await asyncio.gather(call(), return_exceptions=True))[0]
            assert isinstance(outcome, NotSupported) != declared
            assert await client.value("k") == (b"1" if declared else None)

    async def test_a_transaction_applies_whole(self, client: Client) -> None:
        require(client, "transactions")
        kept, gone = await client.save("a", b"1"), await client.save("b", b"1")
        await client.transact(
            client.change("a", b"2", etag=kept),
            client.change("b", None, etag=gone),
            client.change("c", b"\xff", is_json=False, concurrency="first-write"),
            client.change("never", None),
        )
        assert [await client.value(key) for key in "abc"] == [b"2", None, b"\xff"]
        assert await conflicts(client.save("a", b"3", etag=kept))

    async def test_a_failed_check_in_a_transaction_changes_nothing(self, client: Client) -> None:
        require(client, "transactions")
        stale = await client.save("b", b"0")
        for key in "abc":
            await client.save(key, b"1")
        before = [await client.get(key) for key in ("a", "b", "c", "absent")]
        for failing in (
            client.change("b", b"2", etag=stale),
            client.change("b", None, etag=stale),
            client.change("b", b"2", etag="not an etag"),
            client.change("b", b"2", concurrency="first-write"),
            client.change("absent", b"2", etag=stale),
            client.change("absent", None, etag=stale),
        ):
            assert await conflicts(
                client.transact(client.change("a", b"2"), failing, client.change("c", None))
            )
            assert [await client.get(key) for key in ("a", "b", "c", "absent")] == before

    async def test_a_transaction_runs_in_order(self, client: Client) -> None:
        require(client, "transactions")
        change, etag = client.change, await client.save("a", b"1")
        await client.transact(change("a", None, etag=etag), change("a", b"2", concurrency="first-write"))
        await client.transact(change("b", b"1", concurrency="first-write"), change("b", None))
        assert await conflicts(
            client.transact(change("a", b"3", concurrency="first-write"), change("a", None))
        )
        assert [await client.value(key) for key in "ab"] == [b"2", None]

    async def test_the_largest_transaction(self, client: Client) -> None:
        require(client, "transactions")
        most = client.store.plan.capabilities.max_operations
        count = min(most or 300, 300)
        await client.transact(
            *(client.change(f"k{n}", b"1", concurrency="first-write") for n in range(count))
        )
        assert await client.value(f"k{count - 1}") == b"1"
        if most:
            with pytest.raises(TooManyOperations):
                await client.transact(*(client.change(f"k{n}", b"2") for n in range(most + 1)))

    async def test_racing_transfers_keep_their_total(self, client: Client, second: Client) -> None:
        require(client, "transactions")

        async def transfer(through: Client, source: str, target: str) -> bool:
            changes = []
            for key, amount in ((source, -1), (target, 1)):
                record = await through.get(key)
                assert record is not None
                changes.append(through.change(key, b"%d" % (int(record.value) + amount), etag=record.etag))
            return not await conflicts(through.transact(*changes))

        async def move(number: int) -> None:
            source, target = [("a", "b"), ("b", "a"), ("a", "c"), ("c", "b")][number % 4]
            while not await transfer((client, second)[number % 3 % 2], source, target):
                pass

        for key in "abc":
            await client.save(key, b"100")
        await asyncio.gather(*map(move, range(12)))
        assert [await client.value(key) for key in "abc"] == [b"97", b"103", b"100"]

    async def test_expiry(self, harness: Harness, client: Client) -> None:
        require(client, "ttl")
        capabilities, ttl = client.store.plan.capabilities, 4
        for key, later in (("cleared", None), ("zero", 0), ("minus-one", -1)):
            await client.save(key, b"1", ttl=ttl)
            await client.save(key, b"2", ttl=later)
        await client.save("distant", b"1", ttl=40 * 86400)
        if capabilities.transactions:
            await client.transact(client.change("in-transaction", b"1", ttl=ttl))
        etags = {key: await client.save(key, b"1", ttl=ttl) for key in ("create", "update", "delete")}
        started = time.time()
        await client.save("last", b"1", ttl=ttl)
        record, saved = await client.get("last"), time.time()
        assert record is not None
        assert record.expires_at is not None
        assert started + ttl - 1 <= record.expires_at <= saved + ttl + 1

        await asyncio.sleep(saved + ttl + harness.expiry_slack - time.time())
        for key in ("last", "in-transaction", *etags):
            assert await client.get(key) is None
        if capabilities.scan:
            assert await listed(client, "", 2) == ["cleared", "distant", "minus-one", "zero"]
        assert await conflicts(client.save("update", b"2", etag=etags["update"]))
        assert await conflicts(client.delete("delete", etag=etags["delete"]))
        fresh = await client.save("create", b"2", concurrency="first-write")
        assert await client.get("create") == Record(b"2", fresh)
        assert fresh != etags["create"] or "recreate" in capabilities.etag_gaps
        for key in ("cleared", "zero", "minus-one"):
            record = await client.get(key)
            assert record is not None
            assert (record.value, record.expires_at) == (b"2", None)
        assert await client.value("distant") == b"1"

    async def test_an_expiry_can_be_kept(self, client: Client) -> None:
        require(client, "ttl")
        await client.save("k", b"0", ttl=1000)
        first = await client.get("k")
        assert first is not None
        record = first
        for number in range(1, 6):
            write = client.store.prepare(client.change("k", b"%d" % number, etag=record.etag))
            write.kept_expiry = record.expires_at
            await client.driver.save(write, b"%d" % number)
            record = await client.get("k") or first
        assert record.value == b"5"
        assert record.expires_at == pytest.approx(first.expires_at, abs=1.5, rel=0)

    async def test_scan_takes_its_prefix_as_text(self, client: Client) -> None:
        require(client, "scan")
        keys = ["a%1", "a_1", "a*1", "a.1", "ab1", "A%1", "a\\1", "a[b]1", "a/1", "a/b/1", "é1", "b"]
        await client.service.write(STORE, [client.change(key, b"1") for key in keys])
        for prefix in ("a%", "a_", "a*", "a.", "a\\", "a[b]", "a/", "a", "é", "b", "none"):
            assert await listed(client, prefix, 3) == sorted(key for key in keys if key.startswith(prefix))

    async def test_a_cancelled_call_does_not_disturb_others(self, client: Client) -> None:
        await client.service.write(STORE, [client.change(f"k{n}", b"%d" % n) for n in range(10)])
        for round_number in range(10):
            reads = [asyncio.ensure_future(client.value(f"k{n}")) for n in range(10)]
            await asyncio.sleep(round_number % 3 * 0.001)
            for read in reads[::2]:
                read.cancel()
            results = await asyncio.gather(*reads, return_exceptions=True)
            assert results[1::2] == [b"%d" % n for n in range(1, 10, 2)]

    async def test_an_outage_is_no_conflict_and_ends_by_itself(
        self, harness: Harness, client: Client
    ) -> None:
        if not (harness.stop and harness.start):
            pytest.skip("the harness cannot stop this server")
        capabilities = client.store.plan.capabilities
        old = await client.save("k", b"1")
        current = await client.save("k", b"2")
        await asyncio.to_thread(harness.stop)
        try:
            calls: list[Awaitable[object]] = [
                client.get("k"),
                client.save("k", b"3", etag=old),
                client.save("k", b"3", concurrency="first-write"),
                client.delete("k", etag=old),
            ]
            if capabilities.transactions:
                calls.append(client.transact(client.change("k", b"3", etag=old)))
            read, *writes = await asyncio.gather(*calls, return_exceptions=True)
            assert isinstance(read, Unavailable), read
            assert all(isinstance(write, Unavailable | OutcomeUnknown) for write in writes), writes
        finally:
            await asyncio.to_thread(harness.start)
        await eventually(lambda: client.save("probe", b"1"))
        if harness.survives_restart:
            assert await client.get("k") == Record(b"2", current)
        for value in (b"1", b"2", b"1"):
            assert await client.save("k", value) not in (old, current) or "restart" in capabilities.etag_gaps
