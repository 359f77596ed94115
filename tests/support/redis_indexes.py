"""A Redis driver that keeps indexes, with no service above it to repair them."""

import contextlib
import json

from statecar.stores.base import Write
from statecar.stores.drivers.redis.driver import RedisDriver
from statecar.stores.query import AllOf, Among, Index, Selection, SortKey
from tests.support.redis_load import open_redis

BY_CUSTOMER, BY_KEY = Index("app||", ("customer", "placedAt")), Index("app||", ())


@contextlib.asynccontextmanager
async def keeping(server, indexes=(BY_CUSTOMER, BY_KEY), **metadata):
    async with open_redis({"redisHost": server.address, **metadata}) as client:
        driver = RedisDriver(client.driver.settings)
    try:
        await driver.open()
        driver.keep_indexes("app||", indexes)
        yield driver
    finally:
        await driver.close()


def order(placed_at, customer="c1"):
    return json.dumps({"customer": customer, "placedAt": placed_at}).encode()


async def save(driver, key, value, **options):
    await driver.save(Write(f"app||{key}", value, **options), value)


async def build(driver, indexes=(BY_CUSTOMER, BY_KEY), cursor=None):
    for index in indexes:
        while cursor := (await driver.build_index(index, cursor)).cursor:
            pass


async def newest(driver, count=100):
    """Of customer c1's orders."""
    wanted = Selection(
        root="app||",
        prefix="app||",
        filter=AllOf((Among("customer", ("c1",)),)),
        sort=(SortKey("placedAt", descending=True),),
        limit=count,
        indexes=[BY_CUSTOMER],
    )
    keys, cursor = [], None
    while len(keys) < count:
        page = await driver.select(wanted, cursor)
        assert not page.loose
        keys += [key.removeprefix("app||") for key, _ in page.ordered]
        if not (cursor := page.cursor):
            break
    return keys
