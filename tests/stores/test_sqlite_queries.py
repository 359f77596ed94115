"""Pushdown and indexes on SQLite."""

import contextlib
import sqlite3

import pytest

from statecar.stores.drivers.sqlite import indexes, table
from statecar.stores.drivers.sqlite.indexes import IndexTable
from statecar.stores.query import IndexOutOfStep
from statecar.testing.harness import Harness, open_client
from tests.stores.sql_query_checks import (
    SqlQueries,
    build,
    drop,
    index_of,
    names,
    newest_of_one_customer,
    orders,
    save_all,
)


@pytest.fixture
def harness(tmp_path):
    return Harness(type="state.sqlite", metadata={"connectionString": str(tmp_path / "state.db")})


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as database:
        yield database


@pytest.fixture
def break_index(database):
    return lambda _, index: database.execute(f"DROP TRIGGER statecar_{index.name}_state_insert")


@pytest.fixture
def rows_read(monkeypatch):
    """SQLite counts only instructions. Passing over a row takes three or more, and giving one about 25."""

    async def count(_client, call):
        snapshot, ticks = table.Table.snapshot, []
        with monkeypatch.context() as patch:
            patch.setattr(table, "_INSTRUCTIONS_PER_CHECK", 8)
            patch.setattr(table.Table, "snapshot", lambda self, _: snapshot(self, lambda: ticks.append(1)))
            return await call(), len(ticks)

    return count


class TestQueries(SqlQueries):
    pass


async def test_a_build_goes_on_where_another_sidecar_stopped(harness, database, monkeypatch):
    monkeypatch.setattr(indexes, "_STEP_ROWS", 10)
    async with open_client(harness, "app") as first:
        await save_all(first, orders(35))
        index = index_of(first, "customer", "placedAt")
        await first.driver._writer.run(IndexTable(first.driver.dialect, index).fill_some)
        with pytest.raises(IndexOutOfStep):
            await first.driver.select(newest_of_one_customer(first, index), None)
    # Another program writes rows that are indexed already, and rows that are not.
    database.execute("DELETE FROM state WHERE key BETWEEN 'app||o00004' AND 'app||o00030'")
    database.execute(
        """UPDATE state SET value = '{"customer":"c1","placedAt":99}' WHERE key = 'app||o00000'"""
    )
    database.execute("INSERT OR REPLACE INTO state VALUES ('app||o00034', '{', 0, '', NULL, '')")
    async with open_client(harness, "app") as second:
        assert await build(second.driver, index) == 4
        page = await second.driver.select(newest_of_one_customer(second, index), None)
        assert names(page.ordered) == ["o00000", "o00031", "o00001"]
        await drop(second.driver, index)
    assert not database.execute("SELECT name FROM sqlite_master WHERE name LIKE 'statecar%'").fetchall()
