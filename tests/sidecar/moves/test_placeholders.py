"""A store with a placeholder at every key that is used answers as an empty store does."""

import json
import re

import pytest
import yaml

from statecar.state import placeholders
from statecar.stores.base import Write
from tests.sidecar.moving import RECORD, Moving
from tests.support.watcher import Watcher

PLACEHOLDER = placeholders.placeholder_for(Write("", b""), can_expire=False).value
STATE, OWN = "/v1.0/state/store", "/statecar/v1/store"
LOCK = {"resourceId": "job", "lockOwner": "me", "expiryInSeconds": 600}
FIRST = {"options": {"concurrency": "first-write"}}
MERGE = {"Content-Type": "application/merge-patch+json"}


def transaction(operation, **request):
    return "POST", f"{STATE}/transaction", {"operations": [{"operation": operation, "request": request}]}, {}


CALLS = [
    ("GET", f"{STATE}/idle", None, {}),
    ("POST", f"{STATE}/bulk", {"keys": ["idle", "created"]}, {}),
    ("POST", STATE, [{"key": "idle", "value": 1, "etag": "7"}], {}),
    ("DELETE", f"{STATE}/idle", None, {"If-Match": "7"}),
    *[("POST", STATE, [{"key": "created", "value": {"n": 1}, **FIRST}], {})] * 2,
    ("PATCH", f"{STATE}/patched", {"n": 2}, MERGE),
    *[("POST", f"{OWN}/increment", {"key": "counter"}, {"Idempotency-Key": "once"})] * 2,
    transaction("check", key="checked", exists=False),
    transaction("delete", key="deleted", **FIRST),
    transaction("upsert", key="upserted", value={"n": 3}, **FIRST),
    ("POST", f"{OWN}/renew", LOCK, {}),
    ("POST", "/v1.0-alpha1/unlock/store", LOCK, {}),
    ("POST", "/v1.0-alpha1/lock/store", LOCK, {}),
    ("POST", "/v1.0-alpha1/lock/store", LOCK | {"lockOwner": "you"}, {}),
    ("GET", f"{OWN}/keys?prefix=i", None, {}),
    ("GET", f"{OWN}/keys?prefix=i&values=true", None, {}),
    ("POST", "/v1.0-alpha1/state/store/query", {"sort": [{"key": "n"}]}, {}),
    ("POST", f"{OWN}/aggregate", {"path": "n"}, {}),
    ("DELETE", f"{OWN}/keys?prefix=idle-too", None, {}),
]


def answers(sidecar):
    with Watcher(sidecar, "store") as watcher:
        said = [dict(watcher.values)]
    for method, path, body, headers in CALLS:
        reply = sidecar.http.request(method, path, json=body, headers=headers)
        said.append((path, reply.status_code, re.sub(r'"(etag|fencingToken)":"?\w+', "", reply.text)))
    return said


@pytest.mark.parametrize("keys", [(), ("new",)], ids=["plain", "encrypted"])
def test_no_call_or_command_shows_a_placeholder(start_sidecar, start_redis, tmp_path, capfdbinary, keys):
    redis = start_redis()
    moving = Moving(tmp_path, redis, capfdbinary)
    manifest = moving.manifest(keys=keys, allowDeleteByPrefix="true")
    manifests = [yaml.safe_load(each.read_text()) for each in (manifest, tmp_path / "vault.yaml")]
    expected = answers(start_sidecar(*manifests, app_id=moving.other))

    used = {name.decode().split("||", 1)[1] for name in redis.client.scan_iter(f"{moving.other}||*")}
    for key in (used | {"idle", "idle-too", "checked", "deleted"}) - {RECORD}:
        redis.client.hset(f"{moving.app}||{key}", mapping={"data": PLACEHOLDER, "version": 1234567})
    moving.plant({RECORD: json.dumps({"doubts": list(range(placeholders._HASHES))})})
    assert answers(start_sidecar(*manifests, app_id=moving.app)) == expected

    moving.run("export", manifest, tmp_path / "out.jsonl", "--no-snapshot")
    assert "idle" not in (tmp_path / "out.jsonl").read_text()
    moving.run("export", manifest, tmp_path / "snapshot.jsonl")
    assert "idle" not in (tmp_path / "snapshot.jsonl").read_text()
    moving.run("copy", manifest, manifest, "--to-app-id", "copy")
    assert "idle" not in moving.stored("copy")
    if keys:
        moving.run("reencrypt", manifest)
    assert moving.stored()["idle"] == PLACEHOLDER
