"""Exports of a live app, encrypted exports, and what a restore can be told."""

import json
import os
import random
import signal
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from statecar.transfer.endpoint import Endpoint
from tests.sidecar.moving import Moving, opened, sealed
from tests.support.api import HttpApi, Item
from tests.support.commands import start
from tests.support.processes import wait_until
from tests.support.sidecar import component, write_manifests

SECRET = b'"the plain text"'


@pytest.fixture
def moving(tmp_path, shared_redis, capfdbinary):
    return Moving(tmp_path, shared_redis, capfdbinary)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.jsonl"


def values(export):
    return {line["key"]: line["value"] for line in map(json.loads, export.splitlines()) if "key" in line}


def test_exports_during_transfers_total_the_same_also_after_one_is_killed(
    start_sidecar, start_redis, tmp_path, stack
):
    redis = start_redis()
    store = component("store", "state.redis", redisHost=redis.address)
    write_manifests(manifest := tmp_path / "store.yaml", store)
    apis = [HttpApi(start_sidecar(store)) for _ in range(2)]
    balances = {f"account-{number}": 10 for number in range(2000)}
    apis[0].save("store", [Item(key, b"10") for key in balances])
    stop, transfers = threading.Event(), [0, 0]

    def transfer(number):
        own, choose = list(balances)[number::2], random.Random(number)
        stack.callback(apis[number].close)
        while not stop.is_set():
            payer, *payees = choose.sample(own, 9)
            balances[payer] -= 8
            balances.update({payee: balances[payee] + 1 for payee in payees})
            apis[number].transact("store", [Item(key, b"%d" % balances[key]) for key in (payer, *payees)])
            transfers[number] += 1

    def export(*flags):
        words = ("export", manifest, "-", "-a", "app", *flags)
        return start(*words, env={"TMPDIR": str(tmp_path)}, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    with ThreadPoolExecutor() as pool:
        transferring = [pool.submit(transfer, number) for number in range(2)]
        try:
            with export("--max-rate", 1) as killed:
                wait_until(lambda: redis.client.exists("app||||statecar-mover"), 60, "the snapshot")
                killed.kill()
            exports = [export(), export()]
            outputs = [each.communicate() for each in exports]
        finally:
            stop.set()
    assert [each.result() for each in transferring] == [None, None]  # no call failed
    assert [each.returncode for each in exports] == [0, 0], outputs
    first, second = (values(out) for out, _ in outputs)
    assert first != second
    assert sum(first.values()) == sum(second.values()) == 20_000
    assert not redis.client.exists("app||||statecar-keyspace")


def test_a_snapshot_has_no_plain_text_and_an_interrupted_one_leaves_nothing(moving, tmp_path):
    moving.plant({f"key-{number}": sealed(SECRET, "old") for number in range(300)})
    (scratch := tmp_path / "scratch").mkdir()

    def in_scratch():
        return b"".join(each.read_bytes() for each in scratch.glob("*/*.db*"))

    words = ("export", moving.manifest(keys=["old"]), "-", "-a", moving.app, "--max-rate", 50)
    with start(*words, env={"TMPDIR": str(scratch)}, stdout=subprocess.PIPE) as process:
        wait_until(lambda: b"||key-" in in_scratch(), 60, "the first keys")
        assert SECRET not in in_scratch()
        process.send_signal(signal.SIGTERM)
        assert b'"end"' not in process.communicate()[0]
    assert (process.returncode, os.listdir(scratch), moving.record()) == (143, [], None)


def test_an_account_that_cannot_write_exports_only_what_did_not_change(moving, file, monkeypatch):
    user = f"reader-{uuid.uuid4().hex[:8]}"
    moving.redis.execute_command("ACL", "SETUSER", user, "on", ">password", "~*", "+@all", "-@write")
    moving.plant({"k": b"1"})
    export = ("export", moving.manifest(redisUsername=user, redisPassword="password"), file, "--overwrite")
    assert "no snapshot" in moving.run(*export).err
    read = Endpoint.read

    async def read_while_written(self, names):
        moving.plant({"k": b"2"})
        return await read(self, names)

    monkeypatch.setattr(Endpoint, "read", read_while_written)
    assert "--no-snapshot" in moving.run(*export, status=1).err
    assert values(file.read_bytes()) == {"k": 1}
    moving.run(*export, "--no-snapshot")
    assert values(file.read_bytes()) == {"k": 2}


def test_a_backup_of_an_encrypted_store_stays_encrypted(moving, file):
    moving.plant({"k": sealed(SECRET, "old")})
    moving.run("export", moving.manifest(keys=["old"], name="former"), file)
    assert opened(values(file.read_bytes())["k"].encode(), "old") == SECRET
    assert moving.record() is None, "an export must not file a key"

    rotated = moving.manifest(keys=["new"])
    assert 'key in secret "old"' in moving.run("import", file, rotated, app=moving.other, status=1).err
    restore = ("import", file, moving.folder, "--store", "store", "--decrypt-with", "former")
    moving.run(*restore, app=moving.other)
    assert opened(moving.stored(moving.other)["k"], "new") == SECRET


def test_a_restore_says_what_it_would_change_and_then_changes_that(moving, file):
    backed_up = {"a-same": b"1", "a-changed": b"1", "a-gone": b"1", "b-changed": b"1", "cart||7||k": b"1"}
    moving.plant(backed_up)
    moving.run("export", moving.manifest(), file)
    moving.plant({"a-changed": b"2", "b-changed": b"2", "a-new": b"2", "b-new": b"2", "cart||8||k": b"2"})
    moving.redis.delete(f"{moving.app}||a-gone")
    before, restore = moving.stored(), ("import", file, moving.manifest(), "--prune")

    said = moving.run(*restore, "--overwrite", "--dry-run").err
    assert "1 would be created, 2 would be replaced, 3 would be deleted" in said
    assert 'the key "b-new": would be deleted' in said
    assert moving.stored() == before
    assert "nothing was pruned" in moving.run(*restore, status=1).err
    assert moving.stored() == before | {"a-gone": b"1"}

    moving.run(*restore, "--overwrite", "--prefix", "a-")
    assert moving.stored() == backed_up | {"b-changed": b"2", "b-new": b"2", "cart||8||k": b"2"}
    moving.run(*restore, "--overwrite")
    assert moving.stored() == backed_up


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: lines[:-1], "cut off"),
        (lambda lines: [lines[0], *lines[2:]], "had 2 keys"),
        (lambda lines: [line.replace(b'"one"', b'"onf"') for line in lines], "damaged or edited"),
        (
            lambda lines: [line.replace(b'"prefix":""', b'"prefix":"o"') for line in lines],
            "damaged or edited",
        ),
        (lambda lines: lines[1:-1], "one whole export"),
        (lambda lines: lines * 2, "one whole export"),
        (lambda lines: [*lines[:-1], b'{"statecarExport":"end","keys":2}'], "an earlier version"),
    ],
)
def test_a_file_that_may_not_be_whole_never_prunes(moving, file, spoil, message):
    moving.plant({"one": b"1", "two": b"2"})
    exported = moving.run("export", moving.manifest(), "-", "--no-snapshot").out
    file.write_bytes(b"\r\n".join(spoil(exported.splitlines())))
    moving.plant({"newer": b"3"})
    before = moving.stored()
    assert message in moving.run("import", file, moving.manifest(), "--prune", status=1).err
    assert moving.stored() == before


def test_pruning_stays_within_what_the_export_covered(moving, file):
    moving.plant({"a-1": b"1", "b-1": b"1", "cart||7||k": b"1"})
    restore = ("import", file, moving.manifest(), "--prune")
    for flags in (["--prefix", "a-"], ["--skip-actors"]):
        before = moving.stored()
        moving.run("export", moving.manifest(), file, "--overwrite", *flags)
        moving.plant({"a-2": b"1"})
        moving.run(*restore)
        assert moving.stored() == before
    assert (
        "--unprefixed" in moving.run("import", file, moving.sqlite(keyPrefix="none"), "--prune", status=1).err
    )

    moving.plant({"b-1": sealed(b"1", "old")})
    moving.run(
        "export", moving.manifest(), file, "--overwrite", "--skip-unreadable", "--allow-empty", status=1
    )
    assert "unreadable keys" in moving.run(*restore, status=1).err


def test_a_backup_with_only_actor_state_does_not_prune_every_plain_key(moving, file):
    moving.plant({"cart||7||k": b"1"})
    moving.run("export", moving.manifest(), file)
    moving.plant({"k": b"1"})
    restore = ("import", file, moving.manifest(), "--prune")
    assert "has plain keys" in moving.run(*restore, status=1).err
    moving.run(*restore, "--allow-empty")
    assert moving.stored().keys() == {"cart||7||k"}
