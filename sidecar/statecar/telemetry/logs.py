"""One line for each record, as text or as JSON with Dapr's field names."""

import json
import logging
import socket
import sys
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TextIO

from statecar import __version__
from statecar.telemetry.log_fields import Fields
from statecar.telemetry.log_limit import LIMIT

LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "fatal": logging.CRITICAL,
}


class _Formatter(logging.Formatter):
    def __init__(self, app_id: str, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._fixed = {"type": "log", "app_id": app_id, "instance": socket.gethostname(), "ver": __version__}

    def formatException(self, ei: Any) -> str:
        return "".join(_traceback(ei[1], set())).rstrip() if ei[1] else ""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower().replace("critical", "fatal"), super().format(record)
        if self._as_json:
            own = {"msg": record.msg.title, **record.msg.fields} if isinstance(record.msg, Fields) else {}
            return json.dumps(
                {"time": time, "level": level, "scope": record.name, "msg": message, **own, **self._fixed}
            )
        return f"{time} {level:<7} " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)


def _traceback(error: BaseException, seen: set[int]) -> Iterator[str]:
    """Causes come first. An exception's own words are left out, as they can quote a key or a value."""
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in (error.__cause__ or error.__context__, *members):
        if cause is not None and id(cause) not in seen:
            yield from _traceback(cause, seen)
    yield "Traceback (most recent call last):\n"
    yield from traceback.format_tb(error.__traceback__)
    yield f"{type(error).__name__}\n"


def _is_shown(record: logging.LogRecord) -> bool:
    """Drops database clients' logs, which can hold credentials and values. We log their errors ourselves."""
    if record.name.startswith(("uvicorn", "asyncio", "opentelemetry")):
        return LIMIT.filter(record)
    return record.name.startswith("statecar")


def configure(app_id: str, level: str, as_json: bool, file: TextIO | None = None) -> None:
    handler = logging.StreamHandler(file or sys.stdout)
    handler.setFormatter(_Formatter(app_id, as_json))
    handler.addFilter(_is_shown)
    logging.captureWarnings(True)
    logging.basicConfig(level=max(LEVELS[level], logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("statecar").setLevel(LEVELS[level])
