"""Real sidecars, with the real lease, one of which is frozen and one killed in the middle of a move."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import HttpApi, Item
from tests.support.processes import wait_until
from tests.support.sidecar import component


def test_a_move_outlasts_a_killed_mover_and_a_frozen_writer(start_sidecar, start_redis, tmp_path, stack):
    redis = start_redis()
    target = {"connectionString": str(tmp_path / "state.db")}

    def manifests(**metadata):
        source = component("store", "state.redis", redisHost=redis.address, **metadata)
        return source, component("next", "state.sqlite", **target)

    def phase_of(sidecar):
        return sidecar.health("store").get("move", {}).get("phase")

    slowly = manifests(moveTo="next", moveKeysPerSecond="50")
    killed = start_sidecar(*manifests())
    frozen, lasting = start_sidecar(*manifests()), start_sidecar(*manifests())
    apis = {each: HttpApi(each) for each in (killed, frozen, lasting)}
    for api in apis.values():
        stack.callback(api.close)
    apis[killed].save("store", [Item(f"old-{number}", b"1") for number in range(3000)])

    def count_up():
        count = 0
        while not stop.wait(0.01):
            count += 1
            gone, made = Item(f"token-{count - 1}"), Item(f"token-{count}", b"1")
            apis[lasting].transact("store", [Item("count", b"%d" % count), gone, made])
            assert apis[lasting].value("store", "count") == b"%d" % count
        return count

    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        counting = pool.submit(count_up)
        try:
            killed.apply(*slowly)
            wait_until(lambda: killed.health("store").get("move", {}).get("keysTotal"), 60, "the copy")
            for each in (frozen, lasting):
                each.apply(*slowly)
            apis[frozen].put("store", "by-frozen", b"1")
            frozen.process.send_signal(signal.SIGSTOP)
            apis[killed].delete("store", Item("old-0"))
            apis[killed].put("store", "by-killed", b"1")
            killed.kill()
            lasting.apply(*manifests(moveTo="next", moveKeysPerSecond="0"))
            wait_until(lambda: phase_of(lasting) == "Moved", 120, "the cutover")
            apis[lasting].put("store", "old-1", b"2")
        finally:
            stop.set()
            frozen.process.send_signal(signal.SIGCONT)
    count = counting.result()

    wait_until(lambda: phase_of(frozen) == "Moved", what="the frozen sidecar following")
    keys = ["old-0", "old-1", "old-2999", "by-frozen", "by-killed", "count"]
    expected = [None, b"2", b"1", b"1", b"1", b"%d" % count]
    assert [found.value for found in apis[frozen].get_bulk("store", keys)] == expected
    tokens = apis[frozen].get_bulk("store", [f"token-{number}" for number in range(count + 1)])
    assert [found.value for found in tokens] == [None] * count + [b"1"]
    assert any(
        line.startswith("statecar_move_phase") and 'phase="Moved"' in line and line.endswith(" 1.0")
        for line in lasting.metrics().splitlines()
    )
    assert redis.client.hget("app||old-1", "data") == b"1"

    health = lasting.edit("store", component("store", "state.sqlite", **target))
    assert (health["error"], "move" in health) == (None, False)
    assert apis[lasting].value("store", "old-1") == b"2"
