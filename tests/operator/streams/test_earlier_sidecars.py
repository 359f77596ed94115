"""A sidecar says in its first message whether it reads the keyspace record."""

import functools

from statecar.components.sources import wire
from tests.operator.samples import password_secret, redis_component
from tests.operator.world import World


async def test_only_one_that_does_not_say_so_is_named(tmp_path, monkeypatch):
    async with World(tmp_path) as world:
        world.api.put("secrets", password_secret("first"))
        world.api.put("components", redis_component())
        world.take_over(await world.new_directory())
        await world.start("current")
        monkeypatch.setattr(wire, "Hello", functools.partial(as_released, wire.Hello))
        await world.start("released")
        named = [(namespace, pod, app) for namespace, _, pod, app in world.streams.summary().earlier_sidecars]
        assert named == [("shop", "released", "orders")]


def as_released(hello, token, holding, **_):
    return hello(token, holding)
