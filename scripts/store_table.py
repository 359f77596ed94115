"""Writes docs/stores.md from the drivers' declarations. A test fails when the page is out of date."""

from pathlib import Path

from statecar.stores import catalog
from statecar.stores.base import Driver
from statecar.stores.dapr_types import LACKING
from statecar.stores.spec import StoreSpec

PAGE = Path(__file__).parent.parent / "docs" / "stores.md"

_OPENING = """# Stores

A store is the database behind a Component. Every store has ETags and create-only writes, and runs the same
conformance suite. If a request needs something that a store lacks, such as a TTL, it is refused.

If you have no database yet, start with [SQLite](stores/sqlite.md) on one machine, and with
[Redis](stores/redis.md) or [PostgreSQL](stores/postgresql.md) in a cluster. You can
[move the data](moving-data.md) to another store later, or [add a store of your own](custom-stores.md).

The extras `aws`, `azure`, `cassandra`, `couchbase` and `gcp` need [the full image](images.md); the default
one has the rest. Outside an image, install the store's extra: `pip install ".[postgresql]"`.
"""
_CLOSING = """
| Column | Meaning |
|---|---|
| Transactions | Actor state and writes that need a lock need them too. |
| TTL | [Locks](locks.md) need it, with `strong`. So do idempotency keys, with transactions. |
| List | Whatever covers many keys needs it: queries, watches of a prefix, moves, copies and backups. |
| Watch | "Notified" falls back to polling where a deployment refuses notifications. |
| Limits | A key's limit includes its prefix. |
| ETag gaps | Cases in which an old ETag can match again. |
| Tested against | What `make test-stores` runs the suite on. No real cloud service was used. |

Some settings narrow what a store can do. Its page says which, and `/v1.0/metadata` shows the result.
[Queries](queries.md#what-each-store-does) says which stores have indexes and key order.
[What several stores share](stores/common.md) covers TLS, signing in to a cloud, and replicas.

## Dapr's other stores

Statecar has no driver for the types below. Keep such a Component on daprd, or run a
[pluggable store](custom-stores.md#in-any-language) for it.

| `spec.type` | Database |
|---|---|
{lacking}

`scripts/store_table.py` writes this page.
"""
_HEADINGS = ("Store", "`spec.type`", "Extra", "Transactions", "TTL", "`strong`", "List", "Watch", "Limits")


def _row(spec: StoreSpec) -> tuple[str, ...]:
    can = spec.capabilities
    package = spec.driver.split(".")[3]
    notified = spec.load_driver().changes is not Driver.changes
    limits = [(can.max_key_bytes, "key {:,} B"), (can.max_value_bytes, "value {:,} B")]
    return (
        f"[{spec.title}](stores/{package}.md)",
        f"`{spec.types[0]}` {spec.version}" + ("" if spec.in_dapr else " (not in Dapr)"),
        spec.extra,
        f"up to {can.max_operations:,}"
        if can.transactions and can.max_operations
        else _yes(can.transactions),
        _yes(can.ttl),
        _yes(can.strong),
        "may repeat" if can.scan and can.scan_repeats else _yes(can.scan),
        "no" if not can.scan else "notified" if notified else "polls",
        ", ".join(form.format(limit) for limit, form in limits if limit),
        ", ".join(sorted(can.etag_gaps)) or "none",
        spec.tested_against,
    )


def _yes(held: bool) -> str:
    return "yes" if held else "no"


def render() -> str:
    headings = (*_HEADINGS, "ETag gaps", "Tested against")
    rows = [
        headings,
        ("---",) * len(headings),
        *sorted(map(_row, catalog.built_in()), key=lambda row: row[0].lower()),
    ]
    closing = _CLOSING.format(lacking="\n".join(f"| `{name}` | {title} |" for name, title in LACKING.items()))
    return _OPENING + "".join(f"\n| {' | '.join(row)} |" for row in rows) + "\n" + closing


if __name__ == "__main__":
    PAGE.write_text(render())
