"""One runtime, as a case sees it. What differs from run to run, such as an ETag's text, is left out."""

import contextlib
import sqlite3
from dataclasses import dataclass
from typing import Any

from tests.support.api import Api, ApiError

TOKEN = "shared-token"


def outcome(call, *arguments, **options):
    """The word ok, or the status and the reason."""
    try:
        call(*arguments, **options)
    except ApiError as error:
        return f"{error.status} {error.reason}".strip()
    return "ok"


@dataclass
class Side:
    runtime: Any
    api: Api
    store: str
    key: str
    redis: Any
    sqlite_path: Any

    def put(self, value, **options):
        return outcome(self.api.put, self.store, self.key, value, **options)

    def get(self):
        return self.api.get(self.store, self.key)

    def stale_etag(self):
        """Leaves the value 2."""
        self.api.put(self.store, self.key, b"1")
        etag = self.get().etag
        self.api.put(self.store, self.key, b"2")
        return etag

    def send(self, method, path="", body="", **options):
        """A raw HTTP request to the store; KEY stands for the key. Gives the status and any error code."""
        reply = self.reply(method, path, body, **options)
        return (
            f"{reply.status_code} {reply.json()['errorCode']}" if reply.is_error else str(reply.status_code)
        )

    def reply(self, method, path="", body="", **options):
        url = path if path.startswith("/v1") else f"/v1.0/state/{self.store}{path}"
        return self.runtime.http.request(
            method, url.replace("KEY", self.key), content=body.replace("KEY", self.key), **options
        )

    def stored(self, prefix="app||"):
        """The bytes in the database, with what marks them, or None."""
        if self.store.startswith("redis"):
            fields = self.redis.hgetall(prefix + self.key)
            marks = sorted(name.decode() for name in fields.keys() - {b"data", b"version"})
            return (fields[b"data"], *marks) if fields else None
        row = self._row("CAST(value AS BLOB), is_binary", prefix)
        return row and (row[0], *(["is_binary"] if row[1] else []))

    def minutes_left(self):
        if self.store.startswith("redis"):
            seconds = self.redis.ttl(f"app||{self.key}")
        else:
            (seconds,) = self._row("strftime('%s', expiration_time) - strftime('%s', 'now')", "app||")
        return None if seconds in (None, -1) else -(-(seconds - 5) // 60)

    def _row(self, columns, prefix):
        with contextlib.closing(sqlite3.connect(self.sqlite_path)) as db:
            return db.execute(f"SELECT {columns} FROM state WHERE key = ?", (prefix + self.key,)).fetchone()
