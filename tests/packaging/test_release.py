"""What the last release stored opens with this build, and the two serve the same keys side by side."""

import asyncio
import contextlib
import filecmp
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from statecar.state.values import MARK
from statecar.transfer import components
from statecar.transfer.endpoint import connected
from statecar.transfer.entries import Name
from tests.packaging.installation import ROOT, Installation
from tests.stores.servers.postgresql import PostgresServer
from tests.support.api import CONFLICT, ApiError, HttpApi, Item, refused
from tests.support.commands import run_here
from tests.support.grpc_api import GrpcApi
from tests.support.install import run
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component, write_manifests
from tests.support.watcher import Watcher

pytestmark = pytest.mark.timeout(900)

RELEASE = "7516b3cd734f05fd30ed6e6ad9d747b4809b46b1"
ENCRYPTED = {"primaryEncryptionKey": {"secretKeyRef": {"name": "state-key"}}}
STORES = {
    "plain": {"keyPrefix": "name"},
    "compressed": {"keyPrefix": "name", "compression": "zstd"},
    "encrypted": ENCRYPTED | {"actorStateStore": "true"},
    "both": ENCRYPTED | {"keyPrefix": "none", "compression": "zstd"},
}
# Spelled as PostgreSQL's first layout gives JSON back.
JSON_VALUES = {
    "digits": b'{"f": 1.10, "n": 12345678901234567890123}',
    "exponent": b"1E+400",
    "long": b'"%s"' % (b"ab" * 500),
    "odd/%_*\u00e9|": b'"\xc3\xa9"',
}
BYTES_VALUES = {"binary": bytes(range(256)), "marked": MARK + b"zstd\0"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The command for its Python, which ignores PYTHONPATH and the current folder."""
    source = tmp_path_factory.mktemp("release-source")
    run("git", "archive", "--output", source / "all.tar", RELEASE, cwd=ROOT)  # needs the whole history
    run("tar", "-xf", "all.tar", cwd=source)
    locked = ("--constraint", source / "requirements" / "test.txt")
    python = [Installation(tmp_path_factory.mktemp("release"), f"{source}[postgresql]", *locked).python, "-I"]

    imported = Path(run(*python, "-c", "import statecar; print(*statecar.__path__)").strip())
    archived = source / "sidecar" / "statecar"
    modules = [str(path.relative_to(archived)) for path in archived.rglob("*.py")]
    assert filecmp.cmpfiles(archived, imported, modules, shallow=False)[0] == modules
    assert filecmp.cmpfiles(ROOT / "sidecar" / "statecar", imported, modules, shallow=False)[0] != modules
    return [str(word) for word in python]


@pytest.fixture(params=["redis", "sqlite", "postgresql-v1", "postgresql-v2"])
def database(request):
    return request.param


@pytest.fixture
def make_component(database, tmp_path):
    kind, _, version = database.partition("-")
    with contextlib.ExitStack() as stack:
        if kind == "redis":
            address = {"redisHost": stack.enter_context(RedisServer(tmp_path)).address}
        elif kind == "sqlite":
            address = {"connectionString": str(tmp_path / "state.db")}
        else:
            address = stack.enter_context(PostgresServer(tmp_path, "fsync=off")).metadata()
        top = {"auth": {"secretStore": "vault"}}
        yield lambda name, **more: component(
            name,
            f"state.{kind}",
            version=version or "v1",
            top=top,
            watchPollInterval="100ms",
            **address,
            **more,
        )


class Rollout:
    """One app's Components, which either build can serve."""

    def __init__(self, folder, release, database, make_component, capfdbinary):
        self._database = database
        self.folder, self._release, self._capture = folder, release, capfdbinary
        (secrets := folder / "secrets.json").write_text(json.dumps({"state-key": "0f" * 32}))
        self._manifests = [make_component(name, **metadata) for name, metadata in STORES.items()]
        self._manifests.append(component("vault", "secretstores.local.file", secretsFile=str(secrets)))
        self.file = folder / "components.yaml"
        restored = make_component("restored", **STORES["encrypted"])
        write_manifests(self.file, *self._manifests, restored)

    @contextlib.contextmanager
    def pod(self, *, old):
        sidecar = Sidecar(self.folder, *self._manifests)
        if old:
            sidecar.command[:1] = self._release
        with (
            sidecar,
            contextlib.closing(HttpApi(sidecar)) as http,
            contextlib.closing(GrpcApi(sidecar)) as grpc,
        ):
            yield Pod(sidecar, http, grpc, old, self._database)

    def command(self, *words, old):
        if old:
            run(*self._release, "-m", "statecar", *words)
        else:
            ended = run_here(self._capture, *words)
            assert ended.status == 0, ended.err

    def export(self, store, *, old, app="app"):
        file = self.folder / f"{store}-{app}-{'old' if old else 'new'}.jsonl"
        flags = [] if old else ["--plain-text"]
        flags += ["--skip-actors"] * (not old and store in ("plain", "compressed", "both"))
        self.command("export", self.file, file, "--store", store, "-a", app, "--overwrite", *flags, old=old)
        return file

    def restore(self, file, *, old):
        """Imports it for an app of its own, and gives that app's export."""
        app = f"restored-{file.stem}"
        self.command("import", file, self.file, "--store", "restored", "-a", app, old=old)
        return self.export("restored", old=False, app=app)

    def as_stored(self, store, key):
        async def read():
            async with connected((await components.load(self.file, store, "app", "")).plan) as endpoint:
                return (await endpoint.read_as_stored([Name(key)]))[0].value

        return asyncio.run(read())


class Pod:
    def __init__(self, sidecar, http, grpc, is_old, database):
        self.sidecar, self.http, self.grpc = sidecar, http, grpc
        self._is_old, self._database = is_old, database

    def as_released(self, etag):
        """In PostgreSQL's first layout this build adds the time, as a failover can repeat the rest."""
        return etag.partition("-")[0] if self._database == "postgresql-v1" else etag

    def takes(self, etag):
        """The other build's ETag, as this one takes it."""
        return self.as_released(etag) if self._is_old else etag

    def keys(self, store):
        page = self.sidecar.http.get(f"/statecar/v1/{store}/keys").raise_for_status().json()
        assert not page.get("token")
        return sorted(page["keys"])

    def everything(self):
        """Each value with its ETag, and the hours that it has left."""
        found = {(store, key): self.grpc.get(store, key) for store in STORES for key in self.keys(store)}
        state = {
            name: (each.value, self.as_released(each.etag), hours_left(each)) for name, each in found.items()
        }
        return state | {"actor": self.http.get_actor("cart", "7", "items")}


def hours_left(found):
    if expiry := found.metadata.get("ttlExpireTime"):
        return round((datetime.fromisoformat(expiry).timestamp() - time.time()) / 3600)
    return None


def entries(export):
    """An import rounds an expiry up, so only its presence counts."""
    lines = [json.loads(line, parse_float=str) for line in export.read_bytes().splitlines()]
    return sorted(json.dumps(line | {"expiresAt": "expiresAt" in line}) for line in lines if "key" in line)


def fill(pod):
    for store in STORES:
        pod.http.save(store, [Item(key, value) for key, value in JSON_VALUES.items()])
        pod.grpc.save(store, [Item(key, value) for key, value in BYTES_VALUES.items()])
        pod.http.put(store, "lease", b"1", metadata={"ttlInSeconds": "18000"})
    pod.http.transact_actor("cart", "7", [Item("items", b"[1]")])


def take_turns(first, second, store, key):
    """`second` reads, lists, watches and conditionally updates what `first` writes."""
    with Watcher(second.sidecar, store, prefix=key) as watcher:
        first.http.put(store, key, b"1", concurrency="first-write", metadata={"ttlInSeconds": "18000"})
        watcher.sees({key: 1})
    created = first.http.get(store, key)
    seen = second.http.get(store, key, consistency="strong")
    assert (seen.value, hours_left(seen)) == (b"1", 5)
    assert second.as_released(seen.etag) == first.as_released(created.etag)
    assert key in second.keys(store)
    with refused(CONFLICT):
        second.http.put(store, key, b"0", concurrency="first-write")

    if second.takes(created.etag) != created.etag:
        with refused(CONFLICT):
            second.http.put(store, key, b"0", etag=created.etag)

    second.http.put(store, key, b"2", etag=second.takes(created.etag), consistency="strong")
    with refused(CONFLICT):
        first.http.put(store, key, b"0", etag=created.etag)
    updated = second.grpc.get(store, key)
    first.grpc.transact(store, [Item(key, b"3", etag=first.takes(updated.etag))])
    with refused(CONFLICT):
        second.http.delete(store, Item(key, etag=updated.etag))
    last = first.http.get(store, key)
    assert (last.value, last.metadata) == (b"3", {})
    second.http.delete(store, Item(key, etag=second.takes(last.etag)))
    assert key not in first.keys(store)


def count_together(pods, store, each):
    def count(pod):
        done = 0
        while done < each:
            found = pod.http.get(store, "counter")
            try:
                pod.http.put(store, "counter", b"%d" % (int(found.value) + 1), etag=found.etag)
                done += 1
            except ApiError as error:
                if error.status not in CONFLICT:
                    raise

    pods[0].http.put(store, "counter", b"0")
    with ThreadPoolExecutor() as pool:
        list(pool.map(count, pods))
    return int(pods[0].http.value(store, "counter"))


def test_an_upgrade_and_a_rollback(tmp_path, release, database, make_component, capfdbinary):
    rollout = Rollout(tmp_path, release, database, make_component, capfdbinary)
    with rollout.pod(old=True) as old:
        fill(old)
        stored = old.everything()
        backups = {store: rollout.export(store, old=True) for store in ("encrypted", "both")}
        written = JSON_VALUES | BYTES_VALUES | {"lease": b"1"}
        for store in STORES:
            assert {key: stored[store, key][0] for key in old.keys(store)} == written
            assert stored[store, "lease"][2] == 5
        assert stored["actor"] == b"[1]"

        with rollout.pod(old=False) as new:
            assert new.everything() == stored
            assert_layouts(rollout)
            for store, backup in backups.items():
                assert entries(rollout.export(store, old=False)) == entries(backup)
                assert entries(rollout.restore(backup, old=False)) == entries(backup)

            for store, (first, second) in itertools.product(STORES, [(old, new), (new, old)]):
                take_turns(first, second, store, "turn")
            assert count_together([old, new], "encrypted", 20) == 40
            new.grpc.transact_actor("cart", "7", [Item("items", b"[2]")])
            assert old.http.get_actor("cart", "7", "items") == b"[2]"

            fill(new)
            assert_layouts(rollout)
            upgraded = new.everything()
            newer_backup = rollout.export("encrypted", old=False)

    with rollout.pod(old=True) as rolled_back:
        assert rolled_back.everything() == upgraded
        for store in STORES:
            rolled_back.http.put(store, "long", b"1", etag=upgraded[store, "long"][1])
            rolled_back.http.put(store, "long", JSON_VALUES["long"])
    assert entries(rollout.export("encrypted", old=True)) == entries(newer_backup)
    assert entries(rollout.restore(newer_backup, old=True)) == entries(newer_backup)


def assert_layouts(rollout):
    """That the values are in fact encrypted and compressed."""
    plain, compressed, encrypted, both = (rollout.as_stored(store, "long") for store in STORES)
    assert plain == JSON_VALUES["long"]
    assert compressed.startswith(MARK + b"zstd")
    assert encrypted.endswith(b"||state-key")
    assert both.endswith(b"||state-key")
    assert len(both) < len(plain) < len(encrypted)
