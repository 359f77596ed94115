"""A request of several store calls, with an edit that moves the data in the middle of it."""

import asyncio
import collections
import contextlib
import sqlite3
from unittest import mock

import pytest

from statecar.components.definitions.model import Assignment, Snapshot
from statecar.errors import BulkFailure, OutcomeUnknown, PartialWrite, Unavailable
from statecar.service.keyspace.removal import delete_prefix
from statecar.service.keyspace.scope import Scope
from statecar.service.query.search import search
from statecar.state.retries import RetryPolicy
from statecar.testing.harness import STORE, Harness, open_client
from statecar.transport.common.failures import describe

FOR_EVER = RetryPolicy(interval=0, retries=None)
KEYS = [f"k{number}" for number in range(200)]


class Edited:
    def __init__(self, client, harness):
        self.client, self._harness = client, harness

    def during_first(self, method, then=None, **edit):
        """The edit loads while the first calls of `method` wait. `then` replaces them."""
        store, editing = self.client.store, []
        owner = store if hasattr(store, method) else self.client.driver
        original = getattr(owner, method)

        async def held(*arguments):
            editing.append(editing[0] if editing else asyncio.create_task(self._edit(edit)))
            await editing[0]
            setattr(owner, method, original)
            return await (then or original)(*arguments)

        setattr(owner, method, held)

    async def _edit(self, metadata):
        registry = self.client.registry
        registry.apply(Snapshot([Assignment(self._harness.definition(leaveDataBehind="true", **metadata))]))
        await registry.slot(STORE).tried.wait()
        assert registry.slot(STORE).error is None

    async def write(self, value, keys=KEYS, **options):
        await self.client.service.write(STORE, [self.client.change(key, value, **options) for key in keys])

    def places(self):
        with contextlib.closing(sqlite3.connect(self._harness.metadata["connectionString"])) as db:
            return collections.Counter(
                key.partition("||")[0] for (key,) in db.execute("SELECT key FROM state")
            )


@pytest.fixture
async def edited(tmp_path):
    harness = Harness(type="state.sqlite", metadata={"connectionString": str(tmp_path / "state.db")})
    async with open_client(harness, "new") as other, open_client(harness, "old") as client:
        edited = Edited(client, harness)
        edited.other = Edited(other, harness)
        yield edited


@pytest.mark.parametrize("retry", [None, FOR_EVER], ids=["default", "endless-retries"])
async def test_a_bulk_save_stays_in_one_place_and_names_what_it_left(edited, retry):
    edited.during_first("save", keyPrefix="new")
    with pytest.raises(BulkFailure, match="moved the store's data") as caught:
        await edited.write(b"1", retry=retry)
    assert edited.places() == {"old": len(KEYS) - len(caught.value.failures)}
    assert describe(caught.value, "").reason == "PARTIAL_WRITE"


async def test_a_bulk_save_goes_on_through_an_edit_that_leaves_the_data_where_it_is(edited):
    edited.during_first("save", maxScanKeys="5")
    await edited.write(b"1")
    assert edited.places() == {"old": len(KEYS)}


@pytest.mark.parametrize("by_prefix", [False, True])
async def test_a_delete_of_many_leaves_the_new_place_alone(edited, by_prefix):
    await edited.write(b"1")
    await edited.other.write(b"1")
    edited.during_first("delete", keyPrefix="new")
    with pytest.raises(PartialWrite if by_prefix else BulkFailure, match="moved the store's data"):
        await (delete_prefix(edited.client.service, STORE, Scope("k")) if by_prefix else edited.write(None))
    assert edited.places()["new"] == len(KEYS)


async def test_a_bulk_get_reads_one_place(edited):
    await edited.write(b"1")
    await edited.other.write(b"2")
    edited.during_first("get_some", keyPrefix="new")
    assert {record.value for record in await edited.client.service.get_many(STORE, KEYS)} == {b"1"}


async def test_a_query_ends_instead_of_retrying_for_ever(edited):
    await edited.write(b"1")
    edited.client.driver.select = mock.AsyncMock(return_value=None)  # a scan takes several calls
    edited.during_first("get_some", keyPrefix="new")
    with pytest.raises(Unavailable, match="moved the store's data"):
        await search(edited.client.service, STORE, b"{}", Scope(retry=FOR_EVER))


async def test_a_write_that_may_have_landed_is_not_sent_to_another_place(edited):
    save = edited.client.driver.save

    async def lose_the_reply(*arguments):
        await save(*arguments)
        raise OutcomeUnknown("the reply was lost")

    edited.during_first("save", lose_the_reply, keyPrefix="new")
    with pytest.raises(OutcomeUnknown):
        await edited.write(b"1", ["k"], retry=FOR_EVER)
    assert edited.places() == {"old": 1}


async def test_a_write_that_reached_no_store_follows_the_edit(edited):
    async def refuse(*_):
        raise Unavailable("connection refused")

    edited.during_first("save", refuse, keyPrefix="new")
    await edited.write(b"1", ["k"], retry=FOR_EVER)
    assert edited.places() == {"new": 1}
