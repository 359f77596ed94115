"""daprd outlives what goes wrong behind it, and calls resume by themselves."""

import contextlib
import json
import signal
import sqlite3

import pytest

from tests.support.api import UNAVAILABLE, ApiError, refused
from tests.support.behind_daprd import DaprdWithStatecar, statecar_component
from tests.support.processes import is_listening, wait_until
from tests.support.sidecar import component


def wait_for_value(api, value):
    def is_served():
        try:
            return api.value("db", "k") == value
        except ApiError:
            return False

    wait_until(is_served, 60, "a read through daprd")


def reloads(daprd):
    return daprd.log.count("Component updated: db")


def edit(daprd, *manifests):
    """Returns Statecar's health once both have tried the edit."""
    before, health = reloads(daprd), daprd.statecar.edit("db", *manifests)
    daprd.apply(*manifests)
    wait_until(lambda: reloads(daprd) > before, what="daprd's reload")
    return health


@pytest.fixture
def store(redis_server):
    return lambda **metadata: statecar_component(
        "db", "state.redis", redisHost=redis_server.address, **metadata
    )


def test_bad_edits_an_outage_and_restarts(tmp_path, stack, redis_server, store, http):
    redis_server.stop()
    daprd = stack.enter_context(DaprdWithStatecar(tmp_path, store()))
    api = http(daprd)
    with refused(UNAVAILABLE, mentioning="STORE_UNAVAILABLE"):
        api.put("db", "k", b"1")
    redis_server.start()
    wait_for_value(api, None)
    api.put("db", "k", b"1")

    for bad in (store(redisDB="first"), statecar_component("db", "state.nothing"), store(keyPrefix="typo")):
        assert edit(daprd, bad)["error"]
        wait_for_value(api, b"1")
    assert not edit(daprd, store()).get("error")

    statecar = daprd.statecar
    for stop, start in [(each.kill, each.start) for each in (redis_server, statecar)] + [
        (statecar.stop, statecar.start)
    ]:
        stop()
        with refused(UNAVAILABLE):
            api.get("db", "k")
        start()
        wait_for_value(api, b"1")
    assert daprd.process.poll() is None


def test_a_key_rotation_that_daprd_does_not_follow(tmp_path, stack, redis_server, store, http, grpc):
    (tmp_path / "secrets.json").write_text(json.dumps({"old": "0f" * 16, "new": "a1" * 32}))
    vault = component("vault", "secretstores.local.file", secretsFile=str(tmp_path / "secrets.json"))
    old, new = ({"secretKeyRef": {"name": name, "key": name}} for name in ("old", "new"))
    top = {"auth": {"secretStore": "vault"}}
    daprd = stack.enter_context(DaprdWithStatecar(tmp_path, vault, store(top=top, primaryEncryptionKey=old)))
    api = grpc(daprd)
    api.put("db", "k", b"1")
    edit(daprd, vault, store(top=top, primaryEncryptionKey=new, secondaryEncryptionKey=old))
    daprd.statecar.kill()
    daprd.statecar.start()
    wait_for_value(api, b"1")
    api.put("db", "k", b"2")
    assert redis_server.client.hget("app||k", "data").endswith(b"||new")
    assert api.value("db", "k") == http(daprd.statecar).value("db", "k") == b"2"
    daprd.process.send_signal(signal.SIGHUP)  # it starts again, and keeps its first key
    wait_until(lambda: daprd.log.count("dapr initialized") > 1, what="daprd's second start")
    wait_for_value(grpc(daprd), b"2")
    daprd.stop()
    daprd.start()
    wait_for_value(api, b"2")


def test_one_edit_changes_the_type_and_hides_the_key_from_daprd(
    tmp_path, stack, redis_server, store, http, grpc
):
    (tmp_path / "secrets.json").write_text(json.dumps({"key": "0f" * 16}))
    vault = component("vault", "secretstores.local.file", secretsFile=str(tmp_path / "secrets.json"))
    key, top = {"secretKeyRef": {"name": "key", "key": "key"}}, {"auth": {"secretStore": "vault"}}
    before = component("db", "state.redis", top=top, redisHost=redis_server.address, primaryEncryptionKey=key)
    daprd = stack.enter_context(DaprdWithStatecar(tmp_path, vault, before))
    api = grpc(daprd)
    api.put("db", "k", b"10")
    edit(daprd, vault, store(top=top, PrimaryEncryptionKey=key))
    wait_for_value(api, b"10")
    api.put("db", "k", b"20")
    assert http(daprd.statecar).value("db", "k") == b"20"
    daprd.stop()
    daprd.start()
    wait_for_value(api, b"20")


def test_with_ignore_errors_daprd_outlives_an_edit_while_statecar_is_down(tmp_path, stack, store, http):
    spec = {"ignoreErrors": True}
    daprd = stack.enter_context(DaprdWithStatecar(tmp_path, store(spec=spec)))
    api = http(daprd)
    api.put("db", "k", b"1")
    daprd.statecar.kill()
    daprd.apply(store(spec=spec, ttlInSeconds="500"))
    wait_until(lambda: "Ignoring error processing component" in daprd.log, what="the failed reload")
    daprd.statecar.start()
    wait_until(lambda: daprd.log.count("Component loaded: db") > 1, 120, "daprd's next try, a minute later")
    wait_for_value(api, b"1")


@pytest.mark.parametrize("features", [[], ["-HotReload"]], ids=["reloading", "not-reloading"])
def test_an_edit_while_statecar_is_down_ends_only_a_daprd_that_reloads(
    tmp_path, stack, store, http, features
):
    daprd = stack.enter_context(DaprdWithStatecar(tmp_path, store(), features=features))
    daprd.statecar.kill()
    daprd.apply(store(ttlInSeconds="500"))
    if not features:
        daprd.process.wait(60)
        assert "statecar.sock" in daprd.log.splitlines()[-1]
        return
    daprd.statecar.start()
    wait_for_value(api := http(daprd), None)
    api.put("db", "k", b"1")
    assert api.get("db", "k").metadata["ttlExpireTime"]


def test_daprd_as_statecars_command(tmp_path, stack, store, http):
    """It starts once the socket is served, and stops first."""
    daprd = DaprdWithStatecar(tmp_path, store())
    statecar = daprd.statecar
    statecar.command += ["--", "env", "DAPR_HOST_IP=127.0.0.1", *daprd.command]
    stack.enter_context(statecar)
    wait_until(lambda: is_listening(daprd.port), what="daprd's start")
    wait_for_value(http(daprd), None)
    statecar.stop()
    assert (statecar.process.returncode, is_listening(daprd.port)) == (0, False)


def test_a_live_move_to_another_database_and_prefix(tmp_path, stack, store, http):
    target = statecar_component(
        "new", "state.sqlite", connectionString=str(tmp_path / "db"), keyPrefix="moved"
    )
    daprd = stack.enter_context(DaprdWithStatecar(tmp_path, store(), target, features=["-HotReload"]))
    api, count = http(daprd), 0
    api.put("db", "k", b"0")
    daprd.apply(store(moveTo="new"), target)

    def count_until_moved():
        nonlocal count
        with contextlib.suppress(ApiError):
            api.put("db", "k", b"%d" % (count + 1), etag=api.get("db", "k").etag)
            count += 1
        return daprd.statecar.health("db").get("move", {}).get("phase") == "Moved"

    wait_until(count_until_moved, 120, "the move")
    assert api.value("db", "k") == b"%d" % count
    daprd.statecar.kill()
    daprd.statecar.start()
    wait_for_value(api, b"%d" % count)
    api.put("db", "k", b'"last"')
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        assert database.execute("SELECT value FROM state WHERE key = 'moved||k'").fetchall() == [('"last"',)]
