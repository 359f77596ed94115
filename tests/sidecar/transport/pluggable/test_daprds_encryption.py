"""daprd encrypts with the key that it started with, which may not be the sidecar's."""

import contextlib
import json
import types

import pytest

from statecar.state.encryption import Cipher
from tests.support.api import MISCONFIGURED, HttpApi, Item, refused
from tests.support.behind_daprd import SidecarBehindDaprd, SocketApi, statecar_component
from tests.support.sidecar import component

KEYS = {"old": "0f" * 16, "new": "a1" * 32}
VALUE = json.dumps({"text": "x" * 500}).encode()


def cipher(name):
    return Cipher({name: bytes.fromhex(KEYS[name])}, read_unencrypted=False, write_unencrypted=False)


def out_of_step(mentioning):
    return refused(MISCONFIGURED, "DAPRD_OUT_OF_STEP", mentioning)


@pytest.fixture
def world(tmp_path, stack, shared_redis, key):
    (tmp_path / "secrets.json").write_text(json.dumps(KEYS))

    def manifests(*names, daprds_driver=False):
        references = [{"secretKeyRef": {"name": name, "key": name}} for name in names]
        fields = dict(zip(("primaryEncryptionKey", "secondaryEncryptionKey"), references, strict=False))
        fields |= {"redisHost": shared_redis.address, "compression": "zstd", "actorStateStore": "true"}
        make = component if daprds_driver else statecar_component
        return (
            component("vault", "secretstores.local.file", secretsFile=str(tmp_path / "secrets.json")),
            make("db", "state.redis", top={"auth": {"secretStore": "vault"}}, **fields),
        )

    sidecar = stack.enter_context(SidecarBehindDaprd(tmp_path, *manifests("old"), app_id=key))
    return types.SimpleNamespace(
        sidecar=sidecar,
        daprd=stack.enter_context(contextlib.closing(SocketApi(sidecar))),
        own=stack.enter_context(contextlib.closing(HttpApi(sidecar))),
        edit=lambda *names, **options: sidecar.edit("db", *manifests(*names, **options)),
        sent=f"{key}||k",
        stored=lambda: shared_redis.client.hget(f"{key}||k", "data"),
    )


def test_through_a_rotation_and_a_restart_daprd_gets_values_under_its_own_key(world):
    daprd, sent, old = world.daprd, world.sent, cipher("old")
    daprd.start("db", primaryEncryptionKey=KEYS["old"])
    daprd.put("db", sent, old.encrypt(VALUE))
    assert world.own.value("db", "k") == VALUE
    assert len(world.stored()) < len(VALUE)  # compressed, and encrypted once

    assert not world.edit("new", "old").get("error")
    daprd.init("db", primaryEncryptionKey=KEYS["new"])  # a reload, after which daprd keeps its first key
    world.sidecar.kill()
    world.sidecar.start()
    daprd.transact("db", [Item(sent, old.encrypt(VALUE))])
    assert world.stored().endswith(b"||new")
    assert old.decrypt(daprd.value("db", sent)) == old.decrypt(daprd.get_bulk("db", [sent])[0].value) == VALUE
    assert not any(
        key in path.read_text() for key in KEYS.values() for path in world.sidecar.socket.parent.glob("*/*")
    )

    daprd.start("db", primaryEncryptionKey=KEYS["new"])
    assert cipher("new").decrypt(daprd.value("db", sent)) == VALUE

    # daprd encrypts no actor state.
    daprd.transact("db", [Item(f"{world.sidecar.app_id}||cart||1||k", VALUE)])
    assert (
        world.own.get_actor("cart", "1", "k")
        == daprd.value("db", f"{world.sidecar.app_id}||cart||1||k")
        == VALUE
    )


def test_when_the_two_disagree_no_ciphertext_passes_as_a_value(world):
    daprd, sent = world.daprd, world.sent
    world.own.put("db", "k", VALUE)
    with out_of_step("has not told"):
        daprd.get("db", sent)

    daprd.start("db")  # it has no key, so the sidecar alone encrypts
    daprd.put("db", sent, b'"plain"')
    assert world.stored().endswith(b"||old")
    assert daprd.value("db", sent) == b'"plain"'

    daprd.init("db", primaryEncryptionKey=KEYS["new"])
    with out_of_step("a key that the Component does not have"):
        daprd.put("db", sent, cipher("new").encrypt(VALUE))
    with out_of_step("a key that the Component does not have"):
        daprd.get("db", sent)

    assert "old" in str(world.edit("new")["error"])  # it drops a key that the data needs, so it is held
    daprd.put("db", sent, cipher("new").encrypt(VALUE))
    assert world.stored().endswith(b"||old")
    assert cipher("new").decrypt(daprd.value("db", sent)) == VALUE
    with out_of_step("not encrypted"):
        daprd.put("db", sent, VALUE)


def test_a_daprd_that_starts_again_in_the_same_process_gets_a_key_that_it_has(world):
    daprd, sent, old, new = world.daprd, world.sent, cipher("old"), cipher("new")
    daprd.start("db", primaryEncryptionKey=KEYS["old"])
    world.edit("new", "old")
    for writer in (old, old, new):  # twice on SIGHUP, and then as a new process
        daprd.start("db", primaryEncryptionKey=KEYS["new"], secondaryEncryptionKey=KEYS["old"])
        daprd.put("db", sent, writer.encrypt(VALUE))
        assert old.decrypt(daprd.value("db", sent)) == VALUE
    assert not world.edit("new").get("error")
    assert new.decrypt(daprd.value("db", sent)) == VALUE

    daprd.start("db")  # on SIGHUP, after the field got its capital P
    with out_of_step("still encrypts"):
        daprd.put("db", sent, new.encrypt(b"1"))
    assert world.own.value("db", "k") == VALUE


def test_daprd_keeps_the_key_that_it_took_for_its_own_driver(world):
    daprd, sent, old = world.daprd, world.sent, cipher("old")
    world.edit("old", daprds_driver=True)
    daprd.start("another")
    daprd.init("db")  # one edit changed the type, and hid the key from daprd
    world.edit("old")
    daprd.put("db", sent, old.encrypt(VALUE))
    assert world.own.value("db", "k") == old.decrypt(daprd.value("db", sent)) == VALUE


def test_daprds_ciphertext_is_not_stored_once_the_component_has_no_key(tmp_path, stack):
    sidecar = stack.enter_context(SidecarBehindDaprd(tmp_path, statecar_component("db", "state.in-memory")))
    daprd = stack.enter_context(contextlib.closing(SocketApi(sidecar)))
    sealed = cipher("old").encrypt(VALUE)
    daprd.start("db", primaryEncryptionKey=KEYS["old"])
    daprd.start("db")  # on SIGHUP
    with out_of_step("still encrypts"):
        daprd.put("db", "app||k", sealed)
    daprd.put("db", "app||k", VALUE)
    assert daprd.value("db", "app||k") == VALUE
