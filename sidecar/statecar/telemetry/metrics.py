"""Counts kept on the hot path. Labels come from Components and code, never from requests."""

from bisect import bisect_left
from collections import Counter, defaultdict

# Milliseconds: Dapr's buckets, after three finer ones.
LATENCY_BOUNDS = (
    *(0.1, 0.25, 0.5, 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 30, 40, 50, 65, 80, 100, 130, 160, 200),
    *(250, 300, 400, 500, 650, 800, 1000, 2000, 5000, 10000, 20000, 50000, 100000),
)
MOST_REMOVED_STORES = 32


class Latencies:
    __slots__ = ("buckets", "total")

    def __init__(self) -> None:
        self.buckets = [0] * (len(LATENCY_BOUNDS) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        milliseconds = seconds * 1000
        self.buckets[bisect_left(LATENCY_BOUNDS, milliseconds)] += 1
        self.total += milliseconds


class Metrics:
    def __init__(self) -> None:
        self.calls: defaultdict[tuple[str, str, bool], Latencies] = defaultdict(Latencies)
        """By store, operation and success."""
        self.conflicts: Counter[tuple[str, str]] = Counter()
        self.retries: Counter[tuple[str, str]] = Counter()
        self.reloads: Counter[tuple[str, bool]] = Counter()
        self.error_codes: Counter[str] = Counter()
        self.errors: Counter[tuple[str, str, str]] = Counter()
        """By store, reason and fault."""
        self.refusals: Counter[tuple[str, str]] = Counter()
        self.slow_calls: Counter[str] = Counter()
        self.scans: Counter[str] = Counter()
        self.keys_read: Counter[str] = Counter()
        self.removed: dict[str, None] = {}
        """The stores that this sidecar has lost, oldest first. Their series stay, for alerts."""

    def note_removal(self, store: str) -> None:
        self.removed[store] = None
        if len(self.removed) > MOST_REMOVED_STORES:
            self.forget(next(iter(self.removed)))

    def has_calls(self, store: str) -> bool:
        return any(labels[0] == store for labels in self.calls)

    def forget(self, store: str) -> None:
        for table in (self.calls, self.conflicts, self.retries, self.reloads, self.errors, self.refusals):
            for labels in [labels for labels in table if labels[0] == store]:
                del table[labels]  # type: ignore[arg-type]
        for by_store in (self.slow_calls, self.scans, self.keys_read, self.removed):
            by_store.pop(store, None)
