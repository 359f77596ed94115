"""An app that has lost its store is named, for as long as that is so."""

from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from statecar_operator.status.lost_stores import losses
from statecar_operator.status.writer import StatusWriter
from tests.operator.samples import redis_component, until


def said(world):
    return [f"{loss.message}; {loss.fix}" for loss in losses(world.directory, [world.streams.summary()])]


@pytest.fixture
async def orders(world):
    world.apply(redis_component("cache"))
    sidecar = await world.start("orders")
    await until(lambda: len(sidecar.stores) == 2 and world.served())
    assert said(world) == []
    return sidecar


async def delete(world, name):
    world.api.remove("components", name)
    await world.directory.resync("")


async def replace_the_pod(world):
    await world.stop("orders")
    await until(lambda: not world.streams.sidecars())
    await world.start("orders-2")


async def test_a_typo_in_scopes_is_named_even_after_a_restart_until_it_is_mended(world, orders):
    world.apply(redis_component(scopes=["order"]))
    await until(lambda: "statestore" not in orders.stores)
    expected = [
        "the app orders has lost the store statestore: it is out of its scopes; "
        'in scopes, write orders for "order"'
    ]
    assert said(world) == expected
    await replace_the_pod(world)
    assert said(world) == expected
    world.apply(redis_component(scopes=["orders"]))
    await until(lambda: not said(world))


@pytest.mark.parametrize("cause", ["deleted", "out of its scopes"])
async def test_a_loss_outlives_the_replicas_and_ends_with_the_pod(world, orders, cause):
    if cause == "deleted":
        await delete(world, "statestore")
    else:
        world.apply(redis_component(scopes=["bank"]))
    await until(lambda: said(world))
    world.take_over(await world.new_directory())
    [loss] = await until(lambda: said(world))
    assert "the app orders has lost the store statestore" in loss
    assert cause in loss
    await replace_the_pod(world)
    assert said(world) == []


async def test_a_moves_target_that_is_deleted_afterwards_is_no_loss_to_any_replica(world, orders):
    def has_heard():
        return any(each.move_targets for it in world.streams.sidecars() for each in it.reports.values())

    orders.move_targets = ("cache",)
    await until(has_heard)
    await delete(world, "cache")
    await until(lambda: "cache" not in orders.stores)
    assert said(world) == []
    world.take_over(await world.new_directory())
    await until(has_heard)
    assert said(world) == []


async def test_an_app_with_no_store_at_all_is_named(world):
    await delete(world, "statestore")
    await world.start("orders")
    [loss] = said(world)
    assert "the app orders has no state store" in loss


async def test_each_loss_makes_one_event(world, orders):
    events = []

    async def post(method, url, body):
        events.append((body["type"], body["reason"], body["involvedObject"]["name"], body["message"][:19]))

    peers = SimpleNamespace(leading=False, summaries={})
    writer = StatusWriter(
        SimpleNamespace(call=post), world.directory, world.streams, peers, events_only=False
    )
    await delete(world, "statestore")
    await until(lambda: said(world))
    event = ("Warning", "AppLostStore", "statestore", "the app orders has ")
    for peers.leading, expected in ((False, []), (True, [event]), (True, [event])):
        await writer._post_losses()
        assert events == expected
    assert REGISTRY.get_sample_value("statecar_operator_lost_stores") == 1
