"""One interface over both transports, so that a behaviour test runs on each. Values are JSON text."""

import contextlib
import json
from dataclasses import dataclass, field
from urllib.parse import quote

import httpx
import pytest

# What the design calls each failure, on HTTP and on gRPC.
BAD_INPUT = (400, "INVALID_ARGUMENT")
MISCONFIGURED = (400, "FAILED_PRECONDITION")
READ_ONLY = (403, "PERMISSION_DENIED")
CONFLICT = (409, "ABORTED")
UNAVAILABLE = (500, "UNAVAILABLE")
INTERNAL = (500, "INTERNAL")
TOO_LARGE = (413, "RESOURCE_EXHAUSTED")


class ApiError(Exception):
    def __init__(self, status, reason, message):
        """`status` is an HTTP status, or the name of a gRPC one."""
        super().__init__(f"{status} {reason}: {message}")
        self.status, self.reason, self.message = status, reason, message


@contextlib.contextmanager
def refused(statuses, reason=None, mentioning=""):
    with pytest.raises(ApiError) as caught:
        yield caught
    assert caught.value.status in statuses, caught.value
    assert reason in (None, caught.value.reason), caught.value
    assert mentioning in caught.value.message


@dataclass
class Item:
    key: str
    value: bytes | None = None
    """None is a delete."""
    etag: str | None = None
    concurrency: str | None = None
    consistency: str | None = None
    metadata: dict = field(default_factory=dict)


@dataclass
class Found:
    value: bytes | None
    etag: str | None
    metadata: dict = field(default_factory=dict, compare=False)
    error: str | None = None


class Api:
    """`retry` is a dict of retryInterval, retryThreshold and retryPattern."""

    def put(self, store, key, value, retry=None, **options):
        self.save(store, [Item(key, value, **options)], retry=retry)

    def value(self, store, key):
        return self.get(store, key).value


class HttpApi(Api):
    def __init__(self, sidecar, token=None):
        headers = {"dapr-api-token": token} if token else {}
        self._http = httpx.Client(
            base_url=sidecar.url, headers=headers, timeout=60, trust_env=False, verify=False
        )

    def close(self):
        self._http.close()

    def get(self, store, key, consistency=None, retry=None):
        query = {**({"consistency": consistency} if consistency else {}), **(retry or {})}
        return _found(self._call("GET", f"/v1.0/state/{store}/{_escape(key)}", params=query))

    def get_bulk(self, store, keys):
        reply = self._call("POST", f"/v1.0/state/{store}/bulk", json={"keys": keys})
        return [
            Found(
                json.dumps(item["data"], separators=(",", ":")).encode() if "data" in item else None,
                item.get("etag"),
                item.get("metadata", {}),
                item.get("error"),
            )
            for item in reply.json()
        ]

    def save(self, store, items, retry=None):
        self._call("POST", f"/v1.0/state/{store}", content=_array(map(_item, items)), params=retry)

    def delete(self, store, item, retry=None):
        headers = {"If-Match": item.etag} if item.etag else {}
        query = _options(item) | (retry or {})
        self._call("DELETE", f"/v1.0/state/{store}/{_escape(item.key)}", headers=headers, params=query)

    def delete_bulk(self, store, items):
        self._call("POST", f"/statecar/v1/{store}/delete", content=_array(map(_item, items)))

    def transact(self, store, items, retry=None):
        body = b'{"operations":%s}' % _array(map(_operation, items))
        self._call("POST", f"/v1.0/state/{store}/transaction", content=body, params=retry)

    def get_actor(self, actor_type, actor_id, key):
        path = f"/v1.0/actors/{_escape(actor_type)}/{_escape(actor_id)}/state/{_escape(key)}"
        return _found(self._call("GET", path)).value

    def transact_actor(self, actor_type, actor_id, items):
        path = f"/v1.0/actors/{_escape(actor_type)}/{_escape(actor_id)}/state"
        self._call("PUT", path, content=_array(map(_operation, items)))

    def _call(self, method, path, **options):
        reply = self._http.request(method, path, **options)
        if reply.is_success:
            return reply
        body = reply.json() if reply.status_code != 401 else {"errorCode": "", "message": reply.text}
        reason = next(
            (each["reason"] for each in body.get("details", ()) if "reason" in each), body["errorCode"]
        )
        raise ApiError(reply.status_code, reason, body["message"])


def _escape(text):
    return quote(text, safe="").replace(".", "%2E")


def _found(reply):
    expiry = reply.headers.get("metadata.ttlExpireTime")
    value = reply.content if reply.status_code == 200 else None
    return Found(value, reply.headers.get("etag"), {"ttlExpireTime": expiry} if expiry else {})


def _options(item):
    options = {"concurrency": item.concurrency, "consistency": item.consistency}
    return {name: value for name, value in options.items() if value}


def _item(item):
    fields = {"key": item.key, "etag": item.etag, "metadata": item.metadata, "options": _options(item)}
    return json.dumps(fields).encode()[:-1] + b',"value":%s}' % (item.value or b"null")


def _operation(item):
    return b'{"operation":"%s","request":%s}' % (b"delete" if item.value is None else b"upsert", _item(item))


def _array(parts):
    return b"[%s]" % b",".join(parts)
