"""One connection under cancellation, large values and a cut, on a real Redis."""

import asyncio
import random

import pytest

from statecar.errors import OutcomeUnknown, Unavailable
from statecar.stores.drivers.redis import pipe as pipes
from statecar.stores.drivers.redis.pipe import Pipe, pack_command
from tests.support.redis_server import RedisServer

SIZES = (0, 0, 0, 10, 10, 1000, 16 * 1024, 70_000)


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.mark.parametrize("seed", range(6))
async def test_each_reply_is_its_callers_and_a_write_called_unsent_was_not(redis, monkeypatch, seed):
    monkeypatch.setattr(pipes, "MAX_IN_FLIGHT_BYTES", 50_000)
    chance, pipe = random.Random(seed), Pipe("Redis", 60)
    _, stream = await asyncio.open_connection(*redis.address.split(":"))
    pipe.take_over(stream)
    key, calls = f"written-{seed}", []
    for number in range(800):
        echoes = [b"%d" % number + b"x" * chance.choice(SIZES) for _ in range(chance.randrange(4))]
        commands = [("SADD", key, number), *(("ECHO", each) for each in echoes)]
        future = pipe.send(b"".join(map(pack_command, commands)), len(commands), writes=True)
        calls.append((future, [1, *echoes] if echoes else 1))
        if chance.random() < 0.1:
            chance.choice(calls[-20:])[0].cancel()
        if chance.random() < 0.1:
            await asyncio.sleep(0)
        if chance.random() < 0.02 and number < 700:
            await asyncio.wait([future])
    if seed % 2:
        stream.transport.abort()
    else:
        pipe.retire()
    await asyncio.wait([future for future, _ in calls])

    written, answered = set(map(int, redis.client.smembers(key))), 0
    for number, (future, expected) in enumerate(calls):
        if future.cancelled():
            continue
        if error := future.exception():
            assert seed % 2
            assert isinstance(error, OutcomeUnknown) or (
                isinstance(error, Unavailable) and number not in written
            )
        else:
            assert future.result() == expected
            answered += 1
    assert answered > 100
