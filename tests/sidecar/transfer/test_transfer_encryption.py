"""Copy, export, import and reencrypt obey the keyspace record."""

import contextlib
import json

import pytest

from statecar.transfer.endpoint import Endpoint
from tests.sidecar.moving import KEYS, RECORD, Moving, opened, sealed
from tests.support.api import MISCONFIGURED, HttpApi, refused
from tests.support.sidecar import Sidecar

NEEDS_OLD = 'needs the encryption key in secret "old"'


@pytest.fixture
def moving(tmp_path, shared_redis, capfdbinary):
    return Moving(tmp_path, shared_redis, capfdbinary)


@pytest.fixture
def file(moving):
    (file := moving.folder / "typed.jsonl").write_text('{"key":"k","value":2}\n{"key":"added","value":2}\n')
    return file


@pytest.fixture
def encrypted(moving):
    """The keyspace as a sidecar leaves it: one value, and the record."""
    (seed := moving.folder / "seed.jsonl").write_text('{"key":"k","value":1}')
    moving.run("import", seed, moving.manifest(keys=["old"]))
    return moving.stored(), moving.record()


@contextlib.contextmanager
def serving(moving, manifest):
    sidecar = Sidecar(moving.folder, app_id=moving.app)
    for each in (manifest, moving.folder / "vault.yaml"):
        (sidecar.resources / each.name).write_bytes(each.read_bytes())
    with sidecar, contextlib.closing(HttpApi(sidecar)) as api:
        yield api


def test_a_command_that_writes_encrypted_values_files_its_key(moving, encrypted):
    with serving(moving, moving.manifest()) as keyless, refused(MISCONFIGURED, mentioning=NEEDS_OLD):
        keyless.put("store", "k", b"3")


@pytest.mark.parametrize(
    ("differently", "message"),
    [
        ({}, NEEDS_OLD),
        ({"keys": ["new"]}, NEEDS_OLD),
        ({"keys": ["old"], "writeUnencrypted": "true"}, "the app's sidecars encrypt"),
        ({"name": "renamed"}, 'the Component "store" encrypts'),
        ({"name": "renamed", "keys": ["new"]}, 'the Component "store" encrypts'),
    ],
    ids=["no-key", "another-key", "plain-writes", "renamed", "renamed-with-another-key"],
)
def test_nothing_is_written_with_other_encryption(moving, encrypted, file, differently, message):
    target = moving.manifest(**differently)
    assert message in moving.run("import", file, target, "--overwrite", status=1).err
    moving.plant({"added": b"2"}, moving.other)
    copy = ("copy", moving.manifest(keyPrefix=moving.other, actorStateStore="false"), target)
    assert message in moving.run(*copy, "--overwrite", status=1).err
    assert (moving.stored(), moving.record()) == encrypted


def test_a_secret_that_was_changed_in_place_neither_writes_nor_reads(moving, encrypted, file):
    (moving.folder / "secrets.json").write_text(json.dumps({"old": KEYS["new"].hex()}))
    store = moving.manifest(keys=["old"])
    for words in [("import", file, store, "--overwrite"), ("export", store, "-")]:
        assert "changed in place" in moving.run(*words, status=1).err
    assert (moving.stored(), moving.record()) == encrypted


def test_another_name_may_write_with_the_same_key_or_when_the_prefix_is_shared(moving, encrypted, file):
    moving.run("import", file, moving.manifest(name="renamed", keys=["old"]), "--overwrite")
    assert opened(moving.stored()["added"], "old") == b"2"
    file.write_text('{"key":"cached","value":3}')
    moving.run("import", file, moving.manifest(name="cache"), "--shared-prefix")
    assert moving.stored()["cached"] == b"3"


def test_actor_state_is_guarded_under_any_key_prefix(moving, encrypted, file):
    file.write_text('{"actorType":"cart","actorId":"7","key":"items","value":[]}')
    keyless = moving.manifest(keyPrefix=moving.other, actorStateStore="false")
    assert NEEDS_OLD in moving.run("import", file, keyless, status=1).err


@pytest.mark.parametrize("has_record", [True, False])
def test_ciphertext_is_not_exported_or_copied_as_a_value(moving, encrypted, has_record):
    if not has_record:
        moving.redis.delete(f"{moving.app}||{RECORD}")
    keyless = moving.manifest(allowCiphertext=str(has_record))
    exported = moving.run("export", keyless, "-", status=1)
    assert 'key in secret "old"' in exported.err
    assert b"||old" not in exported.out
    moving.run("copy", keyless, moving.manifest(), "--to-app-id", moving.other, status=1)
    assert moving.stored(moving.other) == {}


@pytest.mark.parametrize("prefix", ["appid", "none"])
def test_the_record_is_not_copied_exported_counted_or_deleted(moving, file, prefix):
    store = moving.sqlite(keys=["old"], keyPrefix=prefix)
    moving.run("import", file, store)
    assert b'"keys":2,' in moving.run("export", store, "-").out
    assert "2 keys, 2 already right" in moving.run("reencrypt", store).err
    moving.run("copy", store, moving.manifest())
    assert (moving.stored().keys(), moving.record()) == ({"k", "added"}, None)
    moving.run("export", store, backup := moving.folder / "backup.jsonl")
    assert "deleted" not in moving.run("import", backup, store, "--prune", "--unprefixed").err
    assert NEEDS_OLD in moving.run("export", moving.sqlite(keyPrefix=prefix), "-", status=1).err


def test_no_key_is_filed_where_nothing_is_written(moving, file):
    """It would stop the sidecars that serve there."""
    moving.plant({"k": b"1", "added": b"1"})
    moving.run("import", file, moving.manifest(keys=["old"]), status=1)
    moving.run("reencrypt", moving.manifest(keys=["old"]), status=1)
    moving.run("copy", moving.manifest(), moving.manifest(keys=["old"], keyPrefix=moving.other))
    assert moving.record() is None
    assert moving.record(moving.other)


def test_a_plain_import_stops_when_encryption_is_turned_on(moving, encrypted, file, monkeypatch):
    record, write_each = moving.record(moving.app), Endpoint.write_each

    async def turn_on_and_write(self, writes):
        moving.plant({RECORD: record}, moving.other)
        self.store.lease.expires = 0  # whoever turns it on waits for that
        return await write_each(self, writes)

    monkeypatch.setattr(Endpoint, "write_each", turn_on_and_write)
    assert NEEDS_OLD in moving.run("import", file, moving.manifest(), app=moving.other, status=1).err
    assert moving.stored(moving.other) == {}


def test_an_out_of_date_manifest_does_not_bring_back_a_retired_key(moving, encrypted):
    moving.run("reencrypt", moving.manifest(keys=["new", "old"]))
    with serving(moving, moving.manifest(keys=["new"])):
        stored = moving.stored()
        assert (
            "no longer encrypts"
            in moving.run("reencrypt", moving.manifest(keys=["old", "new"]), status=1).err
        )
    assert moving.stored() == stored


def test_encryption_is_turned_off_once_a_sidecar_serves_that_step(moving, encrypted):
    moving.plant({"cart||7||items": sealed(b"[]", "old")})
    decrypting = moving.manifest(keys=["old"], writeUnencrypted="true")
    assert "the app's sidecars encrypt" in moving.run("reencrypt", decrypting, status=1).err
    with serving(moving, decrypting):
        moving.run("reencrypt", decrypting)
    assert moving.stored() == {"k": b"1", "cart||7||items": b"[]"}
