"""The SQLite file, as Dapr and other programs see it."""

import asyncio
import contextlib
import math
import resource
import sqlite3
import time
from datetime import UTC, datetime

import pytest

from statecar.errors import Conflict, Misconfigured, Unavailable
from statecar.stores.drivers.sqlite import SqliteSettings
from statecar.stores.drivers.sqlite.table import Table
from statecar.testing.harness import Harness, eventually, open_client
from tests.support.daprd import Daprd, needs_daprd
from tests.support.processes import wait_until
from tests.support.sidecar import Sidecar, component


@pytest.fixture
def path(tmp_path):
    return tmp_path / "état 100%#.db"


@pytest.fixture
def database(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        yield database


@pytest.fixture
def opened(path):
    return lambda **metadata: open_client(
        Harness(type="state.sqlite", metadata={"connectionString": str(path)}), "app", **metadata
    )


async def test_rows_are_written_in_dapr_s_layout(opened, database):
    async with opened() as client:
        started = time.time()
        etag = await client.save("json", b'{"n": 1.10}', ttl=100)
        await client.save("bytes", b"\xff\x00", is_json=False)
        await client.save("number", b"1.10")
    rows = {row[0]: row[1:] for row in database.execute("SELECT * FROM state")}
    assert rows["app||json"][:3] == ('{"n": 1.10}', 0, etag)
    assert (rows["app||bytes"][:2], rows["app||bytes"][3]) == (("/wA=", 1), None)
    assert rows["app||number"][0] == "1.10"
    expires = datetime.strptime(rows["app||json"][3], "%Y-%m-%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    assert math.ceil(started + 100) <= expires <= math.ceil(time.time() + 100)
    assert database.execute("SELECT * FROM metadata").fetchall() == [("migrations", "1")]
    assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)


async def test_rows_that_dapr_wrote_are_read_updated_and_purged(opened, database):
    async with opened(tableName="kept", cleanupInterval="1ms") as client:
        rows = [
            ("json", '"text"', 0, "2999-01-01 00:00:00"),
            ("bytes", "aGk=", 1, None),
            ("old", "1", 0, "2001-01-01 00:00:00"),
        ]
        database.executemany(
            "INSERT INTO kept VALUES ('app||' || ?, ?, ?, 'theirs', ?, CURRENT_TIMESTAMP)", rows
        )
        assert [await client.value(row[0]) for row in rows] == [b'"text"', b"hi", None]
        assert (await client.get("json")).expires_at == datetime(2999, 1, 1, tzinfo=UTC).timestamp()
        await client.save("json", b"2", etag="theirs")
        with pytest.raises(Conflict):
            await client.save("old", b"2", etag="theirs")

        async def purged():
            await client.driver.ping()
            return database.execute("SELECT count(*) FROM kept").fetchone() == (2,)

        await eventually(purged)


async def test_a_locked_file_refuses_writes_and_still_serves_reads(opened, database):
    async with opened(busyTimeout="10ms") as client:
        etag = await client.save("k", b"1")
        database.execute("BEGIN IMMEDIATE")
        save, value = await asyncio.gather(
            client.save("k", b"2", etag=etag), client.value("k"), return_exceptions=True
        )
        assert (type(save), value) == (Unavailable, b"1")
        database.rollback()
        await client.save("k", b"2", etag=etag)


@pytest.mark.parametrize("written", [":memory:", "file::memory:?cache=shared", "file:x?mode=memory"])
async def test_a_database_in_memory_is_private_and_leaves_no_file(opened, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with opened(connectionString=written) as first, opened(connectionString=written) as second:
        await first.save("k", b"1")
        assert [await first.value("k"), await second.value("k")] == [b"1", None]
    assert list(tmp_path.iterdir()) == []


async def test_what_cannot_be_a_store_fails_the_load_and_is_left_alone(opened, database, tmp_path):
    database.execute("CREATE TABLE orders (id)")
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    for metadata, cause in [
        ({"tableName": "orders"}, "no such column"),
        ({"tableName": 'x"; DROP TABLE orders; --'}, "only letters"),
        ({"connectionString": str(tmp_path / "notes.txt")}, "not a database"),
        ({"connectionString": str(tmp_path / "absent" / "state.db")}, "unable to open"),
    ]:
        with pytest.raises(Misconfigured, match=cause):
            async with opened(**metadata):
                pass
    assert (tmp_path / "notes.txt").read_text() == "not a database " * 100
    assert database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall() == [("orders",)]


def test_the_defaults_are_durable(path):
    settings = SqliteSettings(connection_string=str(path))
    with contextlib.closing(Table(path.as_uri(), settings)) as table:
        table.prepare()
        assert table._db.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
    assert settings.cleanup_interval == 3600


async def test_writes_are_reported_by_key_and_those_of_other_apps_not_at_all(opened, database):
    async with opened() as client:
        reports = asyncio.Queue()
        following = asyncio.create_task(client.driver.changes("app||a", reports.put_nowait))
        assert await reports.get() is None
        await client.save("b", b"1")
        await client.transact(client.change("a1", b"1"), client.change("a2", None))
        assert [await reports.get(), await reports.get()] == ["app||a1", "app||a2"]
        database.execute("INSERT INTO state VALUES ('other||a', '1', 0, '', NULL, '')")
        database.execute("UPDATE state SET key = 'app||a3' WHERE key = 'app||b'")
        assert await _next_after(reports, "app||a1", "app||a2") == "app||a3"
        database.execute("DELETE FROM state WHERE key IN ('app||a1', 'other||a')")
        assert await reports.get() == "app||a1"
        following.cancel()


async def _next_after(reports, *repeats):
    """A sidecar's own writes are reported again if another process wrote at about the same time."""
    while (key := await reports.get()) in repeats:
        pass
    return key


@pytest.mark.parametrize(
    "statement",
    [
        "WITH RECURSIVE numbers(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers LIMIT 5000) "
        "INSERT INTO state SELECT n, '1', 0, '', NULL, '' FROM numbers",
        "DROP TRIGGER statecar_changes_state_delete",
    ],
)
async def test_a_watch_is_told_when_the_log_of_keys_may_have_missed_some(opened, database, statement):
    async with opened() as client:
        reports = asyncio.Queue()
        following = asyncio.create_task(client.driver.changes("app||", reports.put_nowait))
        assert await reports.get() is None
        database.execute(statement)
        assert await reports.get() is None
        assert database.execute("SELECT count(*) FROM statecar_changes_state").fetchone()[0] <= 4096
        following.cancel()


async def test_a_purge_goes_in_steps_between_which_writes_run(opened, database, monkeypatch):
    async with opened(cleanupInterval="1ms") as client:
        database.execute(
            "WITH RECURSIVE numbers(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers LIMIT 10000) "
            "INSERT INTO state SELECT n, '1', 0, '', iif(n % 2, '2001-01-01 00:00:00', NULL), '' FROM numbers"
        )
        purge, deleted = Table.purge, []

        def counting(table, after):
            before = table._db.total_changes
            last = purge(table, after)
            deleted.append(table._db.total_changes - before)
            return last

        async def purged():
            await client.driver.ping()
            return sum(deleted) == 5000

        monkeypatch.setattr(Table, "purge", counting)
        await eventually(purged)
    assert max(deleted) <= 2000
    assert database.execute("SELECT count(*), count(expiration_time) FROM state").fetchone() == (5000, 0)


async def test_a_full_database_is_unhealthy_until_it_has_room(opened, path, database):
    async with opened(connectionString=f"{path}?_pragma=max_page_count(40)") as client:
        value = b"1" * 100_000
        await client.save("first", value)
        for call in (lambda: client.save("second", value), client.driver.ping):
            with pytest.raises(Unavailable, match="disk is full"):
                await call()
        await client.delete("first")
        await client.driver.ping()
        await client.save("second", value)
    assert database.execute("SELECT key FROM metadata").fetchall() == [("migrations",)]


def test_a_file_that_cannot_grow_shows_in_health_and_the_log(tmp_path, path):
    with Sidecar(tmp_path, component("s", "state.sqlite", connectionString=str(path))) as sidecar:

        def save():
            return sidecar.http.post("/v1.0/state/s", json=[{"key": "k", "value": "x" * 2**21}]).status_code

        def health():
            return sidecar.http.get("/statecar/v1/s/health")

        limits = resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (2**20, limits[1]))
        assert save() == 500
        wait_until(lambda: "disk I/O error" in health().text)
        assert not health().is_success
        assert "disk I/O error" in sidecar.log
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: health().is_success)
        assert save() == 204


async def test_no_write_goes_to_a_file_that_was_removed(opened, path):
    async with opened() as client:
        await client.save("k", b"1")
        path.unlink()
        for call in (lambda: client.save("k", b"2"), client.driver.ping):
            with pytest.raises(Unavailable, match="removed or replaced"):
                await call()


@needs_daprd
async def test_a_real_daprd_shares_the_file(opened, tmp_path):
    path = str(tmp_path / "shared.db")
    async with opened(connectionString=path) as client:
        etag = await client.save("ours", b'{"a":1}', ttl=1000)
        with Daprd(tmp_path, component("s", "state.sqlite", connectionString=path)) as daprd:
            reply = daprd.http.get("/v1.0/state/s/ours")
            assert (reply.content, reply.headers["etag"]) == (b'{"a":1}', etag)
            assert "metadata.ttlExpireTime" in reply.headers
            create = {"key": "theirs", "value": [2], "options": {"concurrency": "first-write"}}
            daprd.http.post("/v1.0/state/s", json=[create, {"key": "ours", "value": 3, "etag": etag}])
            assert [await client.value("ours"), await client.value("theirs")] == [b"3", b"[2]"]
            await client.save("theirs", b"4", etag=(await client.get("theirs")).etag)
            assert daprd.http.get("/v1.0/state/s/theirs").content == b"4"
