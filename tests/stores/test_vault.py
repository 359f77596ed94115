"""Secrets from a real Vault: its fields, rotation and outages, in a folder and under the operator."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import uuid

import msgspec
import pytest

from statecar.components.definitions.identity import Identity
from statecar.components.registry import Registry
from statecar.components.sources.fetching import FetchingSource
from statecar_operator.names import SEAL_SECRET
from tests.operator.samples import CONFIG, password_secret, until
from tests.operator.world import World
from tests.sidecar.editing import EditedStore, secret, secrets_from
from tests.stores.servers.pki import another_ca
from tests.stores.servers.vault import SERVER_NAME, Vault
from tests.support import commands
from tests.support.api import MISCONFIGURED, UNAVAILABLE, ApiError, HttpApi, refused
from tests.support.processes import wait_until
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component, write_manifests

PASSWORD = "s3cret pässword"
FROM_VAULT = secrets_from("vault")


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    with Vault(tmp_path_factory.mktemp("vault")) as server:
        server.put("redis", password=PASSWORD + "\n", db=3)
        yield server


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), password=PASSWORD) as server:
        yield server


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, vault):
    with Sidecar(tmp_path_factory.mktemp("sidecar"), vault.component()) as sidecar:
        yield sidecar


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:8]}"


@pytest.fixture
def store(sidecar, name):
    with EditedStore(sidecar, name) as store:
        yield store


def on_redis(redis, name="store", top=FROM_VAULT, **metadata):
    usual = {"redisHost": redis.address, "redisPassword": secret("redis", "password")}
    return component(name, "state.redis", top=top, **usual | metadata)


def wait_for_reason(sidecar, store, reason):
    wait_until(lambda: sidecar.health(store).get("reason", "") == reason, what=f"the reason {reason}")
    return sidecar.health(store)


def test_each_field_and_each_mistake(tmp_path, vault, redis):
    vault.put("redis", engine="team/kv", prefix="app/", password=PASSWORD)
    vault.put("bare", prefix="", bare=PASSWORD)
    (tmp_path / "token").write_text(vault.token + "\n")
    (tmp_path / "cas").mkdir()
    shutil.copy(vault.pki.ca_path, tmp_path / "cas")
    root, tls = {"vaultToken": vault.client.token}, {"vaultAddr": vault.tls_url, "tlsServerName": SERVER_NAME}
    ca, usual = vault.pki.metadata["caCert"], secret("redis", "password")
    cases = {
        "usual": ({}, usual, None),
        "file": ({"vaultToken": "", "vaultTokenMountPath": str(tmp_path / "token")}, usual, None),
        "variable": ({"vaultToken": {"envRef": "TOKEN"}}, usual, None),
        "chained": ({"vaultToken": secret("TOKEN"), "top": secrets_from("env")}, usual, None),
        "engine": (root | {"enginePath": "team/kv", "vaultKVPrefix": "{appID}"}, usual, None),
        "no-prefix-or-key": (root | {"vaultKVUsePrefix": "false"}, secret("bare"), None),
        "pem": (tls | {"caPem": ca}, usual, None),
        "ca-file": (tls | {"caCert": str(vault.pki.ca_path)}, usual, None),
        "ca-folder": (tls | {"caPath": str(tmp_path / "cas")}, usual, None),
        "unverified": ({"vaultAddr": vault.tls_url, "skipVerify": "true"}, usual, None),
        "stranger": (tls | {"caPem": another_ca()}, usual, "TLS with Vault failed"),
        "other-name": ({"vaultAddr": vault.tls_url, "caPem": ca}, usual, "TLS with Vault failed"),
        "absent": ({}, secret("nothing"), 'nothing at "secret/data/dapr/nothing"'),
        "no-key": ({}, secret("redis"), 'has no key "redis"'),
        "wrong-token": ({"vaultToken": "wr0ng-t0ken"}, usual, "token has expired, is wrong"),
        "no-token": ({"vaultToken": ""}, usual, "give one of vaultToken"),
        "typo": ({"enginePth": "kv"}, usual, "did you mean enginePath?"),
        "unscoped": ({"top": {"scopes": ["another"]}}, usual, "there is none named"),
        "circle": ({"vaultToken": usual, "top": secrets_from("v-circle")}, usual, "its own credentials"),
    }
    manifests = [component("env", "secretstores.local.env")]
    for case, (fields, reference, _) in cases.items():
        manifests.append(vault.component(f"v-{case}", refreshInterval="1h", **fields))
        manifests.append(on_redis(redis, case, secrets_from(f"v-{case}"), redisPassword=reference))
    manifests.append(vault.component("v-text", vaultValueType="text"))
    vault.put("text", a=1)
    manifests.append(
        on_redis(redis, "text", secrets_from("v-text"), redisPassword=PASSWORD, keyPrefix=secret("text"))
    )

    with Sidecar(tmp_path, *manifests, env={"TOKEN": vault.token}) as sidecar:
        # Ready means that each has been tried, so there is nothing to wait for.
        errors = {case: sidecar.health(case)["error"] for case in cases}
        with contextlib.closing(HttpApi(sidecar)) as api:
            api.put("text", "k", b"1")
    for case, (_, _, expected) in cases.items():
        assert expected in errors[case] if expected else errors[case] is None, (case, errors[case])
    assert redis.client.exists('{"a":1}||k')
    for hidden in (PASSWORD, vault.token, vault.client.token, "wr0ng-t0ken"):
        assert hidden not in sidecar.log + json.dumps(errors, ensure_ascii=False)


@pytest.mark.parametrize("behind_a_bad_edit", [False, True])
def test_a_rotated_password_is_picked_up(vault, redis, store, name, behind_a_bad_edit):
    def add_user(user):
        redis.client.execute_command("ACL", "SETUSER", user, "on", f">pw-{user}", "~*", "&*", "+@all")
        vault.put(name, user=user, password=f"pw-{user}")

    add_user(f"{name}-1")
    login = {"redisUsername": secret(name, "user"), "redisPassword": secret(name, "password")}
    assert store.apply(on_redis(redis, name, **login))["error"] is None
    store.put("k", b"1")
    if behind_a_bad_edit:
        assert store.apply(on_redis(redis, name, redisDB="one", **login))["error"]
    add_user(f"{name}-2")
    wait_until(lambda: f"{name}-2" in {each["user"] for each in redis.client.client_list()})
    wait_until(lambda: f"{name}-1" not in {each["user"] for each in redis.client.client_list()})
    redis.client.acl_deluser(f"{name}-1")
    assert store.value("k") == b"1"


def test_a_failing_store_does_not_wait_for_the_next_refresh(tmp_path, vault, redis, sidecar, store, name):
    (token := tmp_path / "token").write_text("expired")
    vault.put(name, password="not-the-password")
    slow = vault.component(f"{name}-s", vaultToken="", vaultTokenMountPath=str(token), refreshInterval="1h")
    own = on_redis(redis, name, secrets_from(f"{name}-s"), redisPassword=secret(name, "password"))
    assert "token has expired" in store.apply(own, slow)["error"]
    token.write_text(vault.token)
    wait_until(lambda: "check redisPassword" in store.health()["error"])
    vault.put(name, password=PASSWORD)
    wait_until(lambda: store.health()["healthy"])
    assert "not-the-password" not in sidecar.log


def test_a_deleted_secret_is_reported_and_the_store_serves_on(vault, redis, sidecar, store, name):
    vault.put(name, password=PASSWORD)
    store.apply(on_redis(redis, name, redisPassword=secret(name, "password")))
    vault.client.secrets.kv.v2.delete_latest_version_of_secret(f"dapr/{name}")
    assert wait_for_reason(sidecar, name, "MissingSecret")["healthy"]
    store.put("k", b"2")
    vault.put(name, password=PASSWORD)
    wait_until(lambda: store.health()["error"] is None)


def test_an_outage_stops_no_serving_store_and_a_new_one_recovers(vault, redis, sidecar, store, name):
    vault.put(name, password=PASSWORD)
    store.apply(on_redis(redis, name))
    with EditedStore(sidecar, f"{name}-new") as new:
        with vault.sealed():
            wait_until(lambda: "its last value stays in use" in sidecar.log)
            assert store.apply(on_redis(redis, name, ttlInSeconds="100"))["error"] is None
            store.put("k", b"3")
            health = new.apply(on_redis(redis, new.name, redisPassword=secret(name, "password")))
            assert (health["reason"], "Vault is sealed" in health["error"]) == ("Unreachable", True)
            with refused(UNAVAILABLE, "STORE_UNAVAILABLE"):
                new.value("k")
        wait_until(lambda: new.health()["healthy"])
        assert new.value("k") == b"3"


def test_a_vault_that_hangs_holds_up_neither_the_start_nor_other_stores(tmp_path, vault, redis):
    manifests = (
        vault.component(spec={"initTimeout": "1s"}),
        on_redis(redis),
        component("m", "state.in-memory"),
    )
    with contextlib.ExitStack() as stack:
        with vault.frozen():
            sidecar = stack.enter_context(Sidecar(tmp_path, *manifests))
            assert "no answer in 1s" in sidecar.health("store")["error"]
            patient = vault.component("patient", spec={"initTimeout": "1h"})
            waiting = on_redis(redis, "waiting", secrets_from("patient"))
            assert sidecar.edit("n", *manifests, patient, waiting, component("n", "state.in-memory"))[
                "healthy"
            ]
            with (
                contextlib.closing(HttpApi(sidecar)) as api,
                refused(UNAVAILABLE, mentioning="being fetched"),
            ):
                api.value("waiting", "k")
        wait_until(
            lambda: sidecar.health("store")["healthy"] and sidecar.health("waiting").get("healthy"), 120
        )


def test_a_key_that_is_changed_in_place_loses_nothing(tmp_path, vault, redis, name):
    vault.put(name, key="11" * 32)
    sealed = on_redis(redis, primaryEncryptionKey=secret(name, "key"))
    with Sidecar(tmp_path, vault.component(), sealed, app_id=name) as sidecar:
        api = HttpApi(sidecar)
        api.put("store", "before", b'"private"')
        for changed in ("", "22" * 32):
            before = sidecar.health("store")["error"]
            vault.put(name, key=changed)
            wait_until(lambda before=before: sidecar.health("store")["error"] not in (None, before))
            api.put("store", f"after{changed}", b'"private"')
        sidecar.stop()
        sidecar.start()
        with refused(MISCONFIGURED):
            api.put("store", "restarted", b'"private"')
        vault.put(name, key="11" * 32)
        wait_until(lambda: sidecar.health("store")["healthy"])
        for key in ("before", "after", "after" + "22" * 32):
            assert api.value("store", key) == b'"private"'
            stored = redis.client.hget(f"{name}||{key}", "data")
            assert (stored.endswith(f"||{name}".encode()), b"private" in stored) == (True, False)
        api.close()


def test_plain_writes_stop_while_the_first_key_is_being_fetched(vault, redis, store, name):
    vault.put(name, key="33" * 32)
    store.apply(on_redis(redis, name, keyPrefix=name))
    with vault.frozen():
        store.apply(on_redis(redis, name, keyPrefix=name, primaryEncryptionKey=secret(name, "key")))
        with refused(MISCONFIGURED, mentioning="turns encryption on"):
            store.put("k", b'"private"')
    wait_until(lambda: store.health()["error"] is None)
    store.put("k", b'"private"')
    assert b"private" not in redis.client.hget(f"{name}||k", "data")


def test_a_secret_that_names_an_empty_place_is_held_also_after_a_restart(tmp_path, vault, redis, name):
    vault.put(name, db=1)
    with Sidecar(tmp_path, vault.component(), on_redis(redis, redisDB=secret(name, "db"))) as sidecar:
        api = HttpApi(sidecar)
        api.put("store", "k", b"4")
        vault.put(name, db=2)
        wait_for_reason(sidecar, "store", "DataLeftBehind")
        assert api.value("store", "k") == b"4"
        sidecar.stop()
        sidecar.start()
        with refused(MISCONFIGURED, mentioning="has no data"):
            api.put("store", "k", b"5")
        vault.put(name, db=1)
        wait_until(lambda: sidecar.health("store")["healthy"])
        assert api.value("store", "k") == b"4"
        api.close()


def test_a_switch_from_a_file_to_vault_does_not_leave_the_data(tmp_path, vault, redis, store, name):
    (tmp_path / "secrets.json").write_text(json.dumps({name: {"db": "4"}}))
    vault.put(name, db=5)
    own = on_redis(redis, name, secrets_from(f"{name}-s"), redisPassword=PASSWORD, redisDB=secret(name, "db"))
    file = {"secretsFile": str(tmp_path / "secrets.json"), "multiValued": "true"}
    store.apply(own, component(f"{name}-s", "secretstores.local.file", **file))
    store.put("k", b"6")
    assert store.apply(own, vault.component(f"{name}-s"))["reason"] == "DataLeftBehind"
    assert store.value("k") == b"6"
    vault.put(name, db=4)
    wait_until(lambda: store.health()["error"] is None)


def test_a_denied_type_of_secret_store_is_not_used(tmp_path, vault, redis):
    rules = {"kind": "Configuration", "spec": {"components": {"deny": ["secretstores.hashicorp.vault"]}}}
    write_manifests(tmp_path / "rules.yaml", {"apiVersion": "dapr.io/v1alpha1", **rules})
    with Sidecar(
        tmp_path, vault.component(), on_redis(redis), flags=["--config", tmp_path / "rules.yaml"]
    ) as sidecar:
        health = sidecar.health("store")
    assert (health["healthy"], "components.deny" in health["error"]) == (False, True)


def test_a_claim_on_actors_does_not_win_by_needing_no_secret(tmp_path, vault, redis):
    claims = (
        on_redis(redis, actorStateStore="true"),
        component("m", "state.in-memory", actorStateStore="true"),
    )
    with Sidecar(tmp_path, vault.component(), *claims) as sidecar:
        assert "keep it on one" in sidecar.http.get("/v1.0/actors/cart/1/state/k").text


def test_export_reads_vault(tmp_path, vault, redis, name):
    redis.client.hset(f"{name}||k", mapping={"data": '"exported"', "version": 1})
    write_manifests(tmp_path / "a.yaml", vault.component(), on_redis(redis))

    def export():
        words = "export", tmp_path / "a.yaml", "-", "--app-id", name
        with commands.start(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as command:
            return command.communicate()[0], command.returncode

    output, status = export()
    assert (status, '"exported"' in output) == (0, True), output
    with vault.sealed():
        output, status = export()
    assert (status, "Vault is sealed" in output, "Traceback" in output) == (1, True, False), output


async def test_under_the_operator_a_new_pod_knows_where_the_data_is(tmp_path, vault, redis, name):
    async def start(pod):
        registry = Registry(identity := Identity(name, "shop"))

        async def run(source):
            try:
                await FetchingSource(source, identity).run(registry)
            finally:
                await registry.close()

        await world.start(pod, name, run=run)
        await registry.ready.wait()
        return registry.slots["statestore"]

    def remembered():
        return world.directory.entry(("shop", "statestore")).last_good.fetched_place(name)

    await asyncio.to_thread(vault.put, name, db=0)
    redis.client.hset(f"{name}||k", mapping={"data": "1", "version": 1})
    async with World(tmp_path) as world:
        world.api.put("secrets", {"metadata": {"name": SEAL_SECRET}}, CONFIG.namespace)
        world.api.put("secrets", password_secret(vault.token, "token"))
        world.api.put("components", vault.component(vaultToken=secret("token", "password")))
        world.api.put("components", on_redis(redis, "statestore", redisDB=secret(name, "db")))
        world.take_over(await world.new_directory())
        first = await start("first")
        assert (first.error, bool(first.serving)) == (None, True)

        vault.put(name, db=7)
        await until(lambda: remembered() and remembered().held)
        assert first.serving
        known_to_operator = msgspec.json.encode(world.streams.summary()).decode()
        assert PASSWORD not in known_to_operator + (tmp_path / "first/definitions.json").read_text()

        await world.lose_every_replica()
        await world.set_secret(vault.new_token(), "token")
        second = await start("second")
        assert (second.serving, second.error.cause) == (None, "DataLeftBehind")
        vault.put(name, db=0)
        await until(lambda: second.serving and not remembered().held)


def test_a_live_move_between_stores_whose_secrets_are_in_vault(tmp_path, vault, redis, name):
    vault.put(f"{name}-old", password=PASSWORD)
    vault.put(f"{name}-new", password=PASSWORD, db=5, key="0f" * 16)
    target = on_redis(
        redis,
        "new",
        redisPassword=secret(f"{name}-new", "password"),
        redisDB=secret(f"{name}-new", "db"),
        primaryEncryptionKey=secret(f"{name}-new", "key"),
    )

    def manifests(**more):
        return (
            vault.component(),
            on_redis(redis, redisPassword=secret(f"{name}-old", "password"), **more),
            target,
        )

    def stored(db, key):
        with redis.client.client() as client:
            client.select(db)
            try:
                return client.hget(f"{name}||{key}", "data")
            finally:
                client.select(0)

    def restart():
        sidecar.kill()
        sidecar.start()

    def serves(value):
        with contextlib.suppress(ApiError):
            return api.value("store", "k") == value

    with Sidecar(tmp_path, *manifests(), app_id=name) as sidecar:
        api = HttpApi(sidecar)
        api.put("store", "k", b"1")
        sidecar.apply(*manifests(moveTo="new"))
        wait_until(lambda: sidecar.health("store").get("move", {}).get("phase") == "Moved", 120, "the move")
        api.put("store", "k", b"2")
        assert stored(5, "k").endswith(f"||{name}-new".encode())

        # The target's secret names an empty database: neither it nor the source may serve.
        vault.put(f"{name}-new", password=PASSWORD, db=6, key="0f" * 16)
        wait_until(lambda: sidecar.health("store").get("error"), what="the edit's refusal")
        assert api.value("store", "k") == b"2"
        restart()
        with pytest.raises(ApiError):
            api.put("store", "k", b"lost")

        vault.put(f"{name}-new", password=PASSWORD, db=5, key="0f" * 16)
        wait_until(lambda: serves(b"2"), what="the target")
        with vault.sealed():
            api.put("store", "k", b"3")
            restart()
            with refused(UNAVAILABLE):
                api.get("store", "k")
        wait_until(lambda: serves(b"3"), what="the target")
        assert (stored(0, "k"), stored(6, "k")) == (b"1", None)
    assert PASSWORD not in sidecar.log
