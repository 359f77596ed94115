"""Keeps slow calls, failing calls and bad clients from flooding the log."""

import atexit
import logging
import threading
from collections import Counter

from statecar.telemetry.log_fields import Fields

log = logging.getLogger(__name__)

LINES_PER_WINDOW = 10
WINDOW_SECONDS = 60.0

_Kind = tuple[str, int, str]
"""The file and line that logged, and the store if the record has that field."""


class LogLimit(logging.Filter):
    """Passes the first warnings and errors of each kind in a window, and then says how many it left out."""

    def __init__(self, window: float = WINDOW_SECONDS) -> None:
        super().__init__()
        self.dropped = 0
        self._window = window
        self._seen: Counter[_Kind] = Counter()
        self._titles: dict[_Kind, str] = {}
        self._lock = threading.Lock()  # exporters and some drivers log from their own threads

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        message = record.msg
        store = str(message.fields.get("store", "")) if isinstance(message, Fields) else ""
        kind = record.pathname, record.lineno, store
        with self._lock:
            if not self._seen:
                timer = threading.Timer(self._window, self.end_window)
                timer.daemon = True
                timer.start()
            self._seen[kind] += 1
            if self._seen[kind] <= LINES_PER_WINDOW:
                return True
            self.dropped += 1
            if kind not in self._titles:
                title = message.title if isinstance(message, Fields) else record.getMessage()
                self._titles[kind] = title.partition("\n")[0]
        return False

    def end_window(self) -> None:
        with self._lock:
            seen, titles = self._seen, self._titles
            self._seen, self._titles = Counter(), {}
        for kind, title in titles.items():
            store = {"store": kind[2]} if kind[2] else {}
            log.warning(Fields("lines left out", left_out=seen[kind] - LINES_PER_WINDOW, like=title, **store))


LIMIT = LogLimit()
atexit.register(LIMIT.end_window)


def limited_logger(name: str) -> logging.Logger:
    """For a module in which a call or a client can cause a warning or an error."""
    logger = logging.getLogger(name)
    logger.addFilter(LIMIT)
    return logger
