"""The part of the conformance suite about counters, checks, and writes that apply once."""

import asyncio
import json
import time
from collections.abc import Sequence

import pytest
from msgspec import Raw

from statecar.errors import BulkFailure, Conflict, NotSupported, OutcomeUnknown
from statecar.service.keyspace.listing import list_keys
from statecar.service.keyspace.scope import Scope
from statecar.service.query.search import search
from statecar.service.updates import edits
from statecar.service.updates.decision import Operation
from statecar.service.updates.receipts import KeyReused
from statecar.state.changes import Change
from statecar.state.conditions import Condition, Versions
from statecar.state.store import Write
from statecar.stores.base import Record
from statecar.testing.harness import STORE, Client
from statecar.testing.locks import Holder, before_next_transaction
from statecar.testing.suite import Suite, conflicts, require

_ONE = edits.increment(Raw("1"))
_SELL = edits.increment(Raw("-1"), "stock.free", least=Raw("0"))


def _once(client: Client, idempotency_key: str, change: Change) -> Change:
    require(client, "transactions")
    require(client, "ttl")
    change.metadata = {**change.metadata, "idempotencyKey": idempotency_key}
    return change


async def _count_once(client: Client, idempotency_key: str, edit: edits.Edit = _ONE) -> Record:
    request = _once(client, idempotency_key, client.change("n", None))
    return await client.service.updater.update(STORE, request, edit)


class UpdateConformance(Suite):
    async def test_a_bounded_counter_sells_exactly_its_stock(self, client: Client, second: Client) -> None:
        await client.save("item", b'{"price":1.10,"stock":{"free":5}}')
        sales = await asyncio.gather(
            *(
                each.service.updater.update(STORE, each.change("item", None), _SELL)
                for each in (client, second) * 4
            ),
            return_exceptions=True,
        )
        assert sorted(sale.value for sale in sales if isinstance(sale, Record)) == [
            b"%d" % n for n in range(5)
        ]
        assert sum(isinstance(sale, edits.OutOfBounds) for sale in sales) == 3
        assert json.loads(await client.value("item") or b"", parse_float=str) == {
            "price": "1.10",
            "stock": {"free": 0},
        }

    async def test_only_the_increment_that_creates_a_key_sets_its_expiry(self, client: Client) -> None:
        require(client, "ttl")
        for seconds in (500, 5000):
            edit = edits.increment(Raw("1"), create_ttl=seconds)
            await client.service.updater.update(STORE, client.change("n", None), edit)
        found = await client.get("n")
        assert found
        assert found.value == b"2"
        # Some stores do not report an expiry.
        assert found.expires_at is None or found.expires_at < time.time() + 510

    async def test_a_transaction_with_edits_applies_in_order_and_whole(self, client: Client) -> None:
        require(client, "transactions")
        operations = [
            Operation(client.change("item", b'{"stock":{"free":1}}', concurrency="first-write")),
            Operation(client.change("item", None), _SELL),
            Operation(client.change("sold", None), _ONE),
            Operation(client.change("closed", None), None, Condition(not_among=Versions(is_any=True)), True),
        ]
        assert await client.service.updater.transact(STORE, operations) == [None, b"0", b"1", None]
        with pytest.raises(edits.OutOfBounds):
            await client.service.updater.transact(STORE, operations[:0:-1])
        assert (await client.value("sold"), await client.value("closed")) == (b"1", None)

    async def test_a_check_writes_nothing_and_holds_until_the_commit(
        self, client: Client, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        require(client, "transactions")
        etag = await client.save("prices", b"1")
        check = Operation(client.change("prices", None), None, Condition(Versions(frozenset({etag}))), True)
        operations, transact = (
            [check, Operation(client.change("n", None), _ONE)],
            client.service.updater.transact,
        )
        if not client.store.plan.capabilities.checks:
            with pytest.raises(NotSupported, match="only by writing it"):
                await transact(STORE, operations)
            return
        await transact(STORE, [check])
        await transact(STORE, operations)
        assert await client.get("prices") == Record(b"1", etag)
        before_next_transaction(client.store, monkeypatch, lambda: client.save("prices", b"2"))
        assert await conflicts(transact(STORE, operations))
        assert (await client.value("n"), await client.value("prices")) == (b"1", b"2")

    async def test_repeats_apply_once_and_get_the_first_reply(self, client: Client, second: Client) -> None:
        can = client.store.plan.capabilities
        if not (can.transactions and can.ttl):
            change = Change("k", b"1", metadata={**client.metadata, "idempotencyKey": "a"})
            with pytest.raises(NotSupported, match="an idempotency key needs"):
                await client.service.write(STORE, [change])
            assert await client.value("k") is None
            return
        first, *repeats = await asyncio.gather(*(_count_once(each, "a") for each in (client, second) * 2))
        assert first.value == b"1"
        await client.save("n", b"10", etag=first.etag)
        assert [*repeats, await _count_once(second, "a")] == [first] * 4
        with pytest.raises(KeyReused):
            await second.service.write(STORE, [_once(second, "a", second.change("other", b"1"))])
        assert (await client.value("n"), await client.value("other")) == (b"10", None)

    async def test_a_refusal_is_a_first_reply_too(self, client: Client) -> None:
        take = edits.increment(Raw("-1"), least=Raw("0"))
        for _ in range(2):
            with pytest.raises(edits.OutOfBounds, match="minimum of 0"):
                await _count_once(client, "a", take)
            await client.save("n", b"5")
        assert (await _count_once(client, "b", take)).value == b"4"

    async def test_a_repeated_bulk_write_gives_each_items_first_result(self, client: Client) -> None:
        def items() -> list[Change]:
            return [_once(client, "a", client.change(key, b"1", concurrency="first-write")) for key in "xy"]

        await client.save("y", b"0")
        for _ in range(2):
            with pytest.raises(BulkFailure) as failure:
                await client.service.write(STORE, items())
            assert [(key, type(error)) for key, error in failure.value.failures] == [("y", Conflict)]
            await client.save("x", b"2")
        with pytest.raises(KeyReused):
            await client.service.write(STORE, items()[::-1])

    @pytest.mark.parametrize("lands", ["at once", "during the retry", "after the reply"])
    async def test_a_lost_reply_is_settled(
        self, client: Client, monkeypatch: pytest.MonkeyPatch, lands: str
    ) -> None:
        store, lost = client.store, list[Sequence[Write]]()
        send = store.transact_prepared

        async def lose_the_first(writes: Sequence[Write]) -> None:
            if lost:
                if lands == "during the retry":
                    await send(lost[0])
                return await send(writes)
            lost.append(writes)
            if lands == "at once":
                await send(writes)
            raise OutcomeUnknown("the reply was lost")

        monkeypatch.setattr(store, "transact_prepared", lose_the_first)
        reply = await _count_once(client, "a")
        assert await conflicts(send(lost[0]))
        assert await client.get("n") == reply
        assert reply.value == b"1"

    async def test_locks_and_receipts_are_not_listed_or_queried(self, client: Client) -> None:
        require(client, "scan")
        await _count_once(client, "a")
        assert await Holder(client, "ann").take()
        keys, token = set[str](), None
        while True:
            page = await list_keys(client.service, STORE, Scope.of(client.metadata), 100, token)
            keys.update(page.keys)
            if not (token := page.token):
                break
        assert keys == {"n"}
        found = await search(client.service, STORE, b"{}", Scope.of(client.metadata))
        assert [key for key, _ in found.rows] == ["n"]
