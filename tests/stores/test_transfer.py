"""Copy, export, import and reencrypt with PostgreSQL, whose first layout parses JSON."""

import base64

import pytest

from tests.sidecar.moving import VALUES, Moving, opened
from tests.stores.servers.postgresql import PostgresServer
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with PostgresServer(tmp_path_factory.mktemp("postgres"), "fsync=off") as server:
        yield server


@pytest.fixture
def moving(tmp_path, capfdbinary):
    with RedisServer(tmp_path) as redis:
        yield Moving(tmp_path, redis, capfdbinary)


def test_a_round_trip_changes_only_the_spelling_of_json(moving, postgres):
    many = {f"cart||{number}||items": b"%d" % number for number in range(1500)}
    moving.plant(VALUES | many | {"nul\0": b"1", "long" * 1000: b"1"})
    moving.plant({"lease": b"1"}, ttl=1000)
    there = moving.manifest("state.postgresql", **postgres.metadata())
    said = moving.run("copy", moving.manifest(), there, status=1).err
    assert "2 failed" in said
    assert "NUL character" in said
    assert "key length limit" in said
    assert postgres.sql(f"SELECT value->'b'->0 FROM state WHERE key = '{moving.app}||reordered'") == "1.50"
    again = moving.run("copy", moving.manifest(), there, status=1).err
    assert f" {len(VALUES | many) + 1:,} already right" in again

    moving.run("copy", there, moving.manifest(), "--to-app-id", moving.other)
    respelled = '{"b": [1.50, {"x": null, "y": "\u00e9"}], "long name": true}'.encode()
    assert moving.stored(moving.other) == VALUES | many | {"reordered": respelled, "lease": b"1"}
    assert 700 < moving.ttl("lease", moving.other) <= 1005

    moving.run("export", there, file := moving.folder / "state.jsonl")
    imported = moving.run("import", file, there, app=moving.other).err
    assert f" {len(VALUES | many) + 1:,} written" in imported


def test_encryption_is_turned_on_in_place_with_the_same_expiry(moving, postgres):
    moving.plant({"lease": b"[1]"}, ttl=1000)
    moving.run("copy", moving.manifest(), moving.manifest("state.postgresql", **postgres.metadata()))
    row = f"SELECT expiredate, value #>> '{{}}' FROM state WHERE key = '{moving.app}||lease'"
    expiry, _ = postgres.sql(row).split("|")
    sealing = moving.manifest("state.postgresql", keys=["new"], readUnencrypted="true", **postgres.metadata())
    moving.run("reencrypt", sealing)
    kept, stored = postgres.sql(row).split("|")
    assert (kept, opened(base64.b64decode(stored), "new")) == (expiry, b"[1]")
