"""An edit that would leave data behind is held, and the last good definition outlasts restarts."""

import asyncio
import contextlib
import json
import os
import sqlite3
from pathlib import Path

import msgspec
import pytest

from statecar.components import loader
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.model import Assignment, Definition, Problem, Snapshot
from statecar.components.registry import Registry
from statecar.errors import Misconfigured
from statecar.testing.harness import STORE, Client, eventually
from statecar.testing.locks import Holder
from tests.sidecar.editing import secret, secrets_from
from tests.support.api import MISCONFIGURED, HttpApi, refused
from tests.support.processes import free_port, wait_until
from tests.support.sidecar import component


@pytest.fixture
async def new_client():
    async with contextlib.AsyncExitStack() as stack:

        def new_client(app_id="app"):
            registry = Registry(Identity(app_id))
            stack.push_async_callback(registry.close)
            return Client(registry, {})

        yield new_client


@pytest.fixture
def sqlite(tmp_path):
    return lambda revision, file, **more: define(
        revision, "state.sqlite", connectionstring=str(tmp_path / file), **more
    )


def define(revision, store_type, **metadata):
    return Definition(name=STORE, type=store_type, metadata=metadata, generation=revision, revision=revision)


async def assign(client, wanted, last_good=None, **more):
    client.registry.apply(Snapshot([Assignment(wanted, last_good, **more)]))
    await client.registry.slot(STORE).tried.wait()
    report = client.registry.slot(STORE).report()
    return report.serving_generation, report.problem and report.problem.reason


async def serves(client, generation):
    async def does():
        return client.registry.slot(STORE).report().serving_generation == generation

    await eventually(does)


@pytest.mark.parametrize("restarted", [False, True], ids=["running", "new"])
@pytest.mark.parametrize("edit", [{"file": "b"}, {"keyprefix": "name"}, {"tablename": "other"}])
async def test_an_edit_to_an_empty_place_is_held_until_it_says_so(new_client, sqlite, edit, restarted):
    client, before, edit = new_client(), sqlite(1, "a"), {"file": "a"} | edit
    await assign(client, before)
    await client.save("k", b"910")
    client = new_client() if restarted else client
    assert await assign(client, sqlite(2, **edit), before) == (1, "DataLeftBehind")
    await client.save("k", await client.value("k") + b"1")
    assert await assign(client, sqlite(3, **edit, leavedatabehind="true"), before) == (3, None)
    assert await client.value("k") is None


async def test_only_an_app_with_data_is_held(new_client, sqlite):
    clients = [new_client("shop"), new_client("idle")]
    for client in clients:
        await assign(client, sqlite(1, "a"))
    await clients[0].save("k", b"1")
    assert [await assign(client, sqlite(2, "b")) for client in clients] == [(1, "DataLeftBehind"), (2, None)]


async def test_an_app_with_only_locks_is_held(new_client, sqlite):
    client = new_client()
    await assign(client, sqlite(1, "a"))
    assert await Holder(client, "ann").take()
    assert await assign(client, sqlite(2, "a", keyprefix="name")) == (1, "DataLeftBehind")
    assert not await Holder(client, "bob").take()
    assert await assign(client, sqlite(3, "a", keyprefix="name", leavedatabehind="true")) == (3, None)


async def test_an_edit_of_lock_redis_cannot_grant_a_lock_twice(new_client, shared_redis, key):
    def locks(revision, **more):
        return define(revision, "lock.redis", redishost=shared_redis.address, **more)

    client = new_client(key)
    await assign(client, locks(1, redisdb="2"))
    assert await assign(client, locks(2)) == (2, None)
    assert await Holder(client, "ann").take()
    assert await assign(client, locks(3, redisdb="2")) == (2, "DataLeftBehind")
    assert not await Holder(client, "bob").take()
    assert await assign(client, locks(4, redisdb="2", leavedatabehind="true")) == (4, None)


async def test_an_edit_to_a_place_that_has_the_data_loads(new_client, sqlite):
    client, copier = new_client(), new_client()
    for each, file in ((client, "a"), (copier, "b")):
        await assign(each, sqlite(1, file))
        await each.save("k", b"1")
    assert await assign(client, sqlite(2, "b")) == (2, None)


async def test_the_first_key_of_a_copy_does_not_release_a_held_edit(new_client, sqlite):
    client, copier = new_client(), new_client()
    await assign(client, sqlite(1, "a"))
    await client.save("k", b"1")
    await assign(client, sqlite(2, "b"))
    await assign(copier, sqlite(1, "b"))
    await copier.save("k", b"0")
    await asyncio.sleep(1)  # several more attempts
    assert await client.value("k") == b"1"
    late, held = new_client(), client.registry.slot(STORE).report().holds_edit
    assert await assign(late, sqlite(2, "b"), sqlite(1, "a"), held=held) == (1, "DataLeftBehind")
    assert await late.value("k") == b"1"


@pytest.mark.parametrize(("served_prefix", "serving"), [("a", 1), ("left-since", None)])
async def test_a_new_sidecar_tries_the_secrets_that_served_but_only_in_the_same_place(
    new_client, start_redis, served_prefix, serving
):
    address = start_redis(password="right").address

    def redis(revision, password, prefix):
        return define(revision, "state.redis", redishost=address, redispassword=password, keyprefix=prefix)

    wanted, as_served = define(3, "state.unknown"), redis(1, "right", served_prefix)
    assert (await assign(new_client(), wanted, redis(2, "wrong", "a"), as_served=as_served))[0] == serving


@pytest.mark.parametrize(
    ("has_actors", "edit", "held"),
    [
        (True, {"file": "b"}, True),
        (True, {"keyprefix": "name"}, False),
        (False, {"keyprefix": "name"}, True),
        (True, {"actorstatestore": "false"}, True),
        (False, {"actorstatestore": "false"}, False),
    ],
)
async def test_actor_state_and_plain_keys_each_count(new_client, sqlite, has_actors, edit, held):
    client = new_client()
    await assign(client, sqlite(1, "a", actorstatestore="true"))
    if has_actors:
        await client.service.transact_actor_state("Cart", "1", [client.change("k", b"1")])
    else:
        await client.save("k", b"1")
    generation, _ = await assign(client, sqlite(2, **{"file": "a", "actorstatestore": "true"} | edit))
    assert generation == (1 if held else 2)


async def test_data_that_was_never_to_last_holds_nothing(new_client, sqlite):
    for throwaway in (define(1, "state.in-memory"), sqlite(1, "a", keyprefix="{uuid}")):
        client = new_client()
        await assign(client, throwaway)
        await client.save("k", b"1")
        assert await assign(client, sqlite(2, "b")) == (2, None)


@pytest.mark.parametrize("restarted", [False, True], ids=["running", "new"])
async def test_an_old_place_that_stays_down_releases_the_edit(
    new_client, sqlite, start_redis, monkeypatch, restarted
):
    client, redis = new_client(), start_redis()
    before = define(1, "state.redis", redishost=redis.address)
    await assign(client, before)
    await client.save("k", b"1")
    redis.stop()
    client = new_client() if restarted else client
    assert (await assign(client, sqlite(2, "b"), before))[1] == "DataLeftBehind"
    monkeypatch.setattr(loader, "GONE_AFTER_SECONDS", 0.5)
    await serves(client, 2)


async def test_a_new_sidecar_that_cannot_tell_the_old_place_takes_only_one_with_data(new_client, sqlite):
    lost = msgspec.structs.replace(sqlite(1, "a"), problem=Problem("MissingSecret", "it is gone"))
    client, copier = new_client(), new_client()
    assert await assign(client, sqlite(2, "b"), lost) == (None, "DataLeftBehind")
    with pytest.raises(Misconfigured, match="leaveDataBehind"):
        await client.save("k", b"1")
    await assign(copier, sqlite(1, "b"))
    await copier.save("k", b"1")
    assert await assign(new_client(), sqlite(2, "b"), lost) == (2, None)


async def test_health_checks_and_purges_go_on_while_a_bad_edit_stands(new_client, sqlite, tmp_path):
    client = new_client()
    await assign(client, sqlite(1, "a", cleanupinterval="1s"))
    assert await assign(client, define(2, "state.unknown")) == (1, "UnknownType")
    await client.save("k", b"1", ttl=1)

    async def purged():
        with contextlib.closing(sqlite3.connect(tmp_path / "a")) as database:
            return database.execute("SELECT count(*) FROM state").fetchone() == (0,)

    await eventually(purged)


@pytest.fixture
def secrets_file(tmp_path):
    file = tmp_path / "secrets.json"

    def write(**secrets):
        file.with_suffix(".new").write_text(json.dumps(secrets))
        file.with_suffix(".new").replace(file)
        return component("files", "secretstores.local.file", secretsFile=str(file))

    return write


def remembered():
    return "".join(file.read_text() for file in Path(os.environ["XDG_STATE_HOME"]).glob("statecar/*.json"))


@pytest.mark.parametrize("edit", ["wrong-host", "empty-place", "broken-file", "secret-moved"])
def test_a_restarted_standalone_sidecar_is_as_safe_as_a_running_one(
    start_sidecar, start_redis, secrets_file, stack, key, edit
):
    old, empty = start_redis(password="first-word"), start_redis(password="first-word")

    def store(host):
        return component(
            key, "state.redis", redisHost=host, redisPassword=secret("word"), top=secrets_from("files")
        )

    files = secrets_file(word="first-word", host=old.address)
    sidecar = start_sidecar(files, store(secret("host")))
    api = stack.enter_context(contextlib.closing(HttpApi(sidecar)))
    api.put(key, "k", b"910")
    wait_until(lambda: key in remembered())
    sidecar.kill()
    if edit == "broken-file":
        (sidecar.resources / "manifests.yaml").write_text("\tbroken: [")
    elif edit == "secret-moved":
        secrets_file(word="first-word", host=empty.address)
    else:
        sidecar.apply(files, store(empty.address if edit == "empty-place" else f"127.0.0.1:{free_port()}"))
    sidecar.start()
    reasons = {"wrong-host": "Unreachable", "broken-file": "InvalidManifest"}
    assert sidecar.health(key)["reason"] == reasons.get(edit, "DataLeftBehind")
    if edit == "secret-moved":  # the old address was a secret, so it was not kept
        with refused(MISCONFIGURED, mentioning="leaveDataBehind"):
            api.put(key, "k", b"1")
    else:
        assert api.value(key, "k") == b"910"
    assert "first-word" not in remembered()
    assert empty.client.dbsize() == 0


def test_the_last_good_definition_follows_a_rotated_password(start_sidecar, start_redis, secrets_file, stack):
    redis = start_redis(password="first-word")

    def store(host):
        return component(
            "s", "state.redis", redisHost=host, redisPassword=secret("word"), top=secrets_from("files")
        )

    files = secrets_file(word="first-word")
    sidecar = start_sidecar(files, store(redis.address))
    api = stack.enter_context(contextlib.closing(HttpApi(sidecar)))
    api.put("s", "k", b"1")
    assert sidecar.edit("s", files, store(f"127.0.0.1:{free_port()}"))["reason"] == "Unreachable"
    redis.client.config_set("requirepass", "second-word")
    redis.client.client_kill_filter(_type="normal")
    assert not sidecar.health("s")["healthy"]
    secrets_file(word="second-word")
    wait_until(lambda: sidecar.health("s")["healthy"])
    assert (api.value("s", "k"), sidecar.health("s")["generation"]) == (b"1", 1)


def test_a_restart_during_a_copy_does_not_release_a_held_edit(start_sidecar, start_redis, stack, key):
    old, new = start_redis(), start_redis()
    before, after = (component(key, "state.redis", redisHost=each.address) for each in (old, new))
    sidecar = start_sidecar(before)
    api = stack.enter_context(contextlib.closing(HttpApi(sidecar)))
    api.put(key, "k", b"910")
    wait_until(lambda: key in remembered())
    unheld = remembered()
    assert sidecar.edit(key, after)["reason"] == "DataLeftBehind"
    wait_until(lambda: remembered() != unheld)
    new.client.hset("app||first", mapping={"data": "1", "version": 1})
    sidecar.kill()
    sidecar.start()
    assert (sidecar.health(key)["reason"], api.value(key, "k")) == ("DataLeftBehind", b"910")
    sidecar.edit(key, before)
    assert sidecar.edit(key, after)["error"] is None


def test_a_restart_with_another_address_in_the_environment_is_held(start_sidecar, tmp_path, stack, key):
    store = component(key, "state.sqlite", connectionString={"envRef": "FILE"})
    sidecar = start_sidecar(store, env={"FILE": str(tmp_path / "a")})
    stack.enter_context(contextlib.closing(HttpApi(sidecar))).put(key, "k", b"1")
    wait_until(lambda: key in remembered())
    sidecar.kill()
    sidecar._popen_options["env"]["FILE"] = str(tmp_path / "b")
    sidecar.start()
    assert sidecar.health(key)["reason"] == "DataLeftBehind"


async def test_a_new_sidecar_keeps_actor_state_in_the_store_whose_edit_is_held(new_client, sqlite):
    client, before = new_client(), sqlite(1, "a", actorstatestore="true")
    await assign(client, before)
    await client.service.transact_actor_state("Cart", "1", [client.change("k", b"910")])
    client, rival = (
        new_client(),
        msgspec.structs.replace(sqlite(1, "b", actorstatestore="true"), name="rival"),
    )
    client.registry.apply(Snapshot([Assignment(sqlite(2, "a"), before), Assignment(rival, rival)]))
    await client.registry.ready.wait()
    assert (await client.service.get_actor_state("Cart", "1", "k")).value == b"910"


def test_a_deleted_component_is_forgotten(start_sidecar, tmp_path, key):
    sidecar = start_sidecar(component(key, "state.sqlite", connectionString=str(tmp_path / "a")))
    wait_until(lambda: key in remembered())
    sidecar.apply()
    wait_until(lambda: key not in remembered())
