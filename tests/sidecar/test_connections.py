"""What happens on one HTTP connection: pipelining, early refusals and shutdown."""

import json
import re
import signal
import socket
import threading

import psutil
import pytest

from tests.support.processes import wait_until
from tests.support.sidecar import component


@pytest.fixture
def dial(stack):
    return lambda sidecar: stack.enter_context(socket.create_connection(("127.0.0.1", sidecar.port), 60))


def save(store, key, headers=b""):
    body = b'[{"key":"%s","value":1}]' % key.encode()
    return b"POST /v1.0/state/%s HTTP/1.1\r\n%scontent-length: %d\r\n\r\n%s" % (
        store,
        headers,
        len(body),
        body,
    )


def until_closed(link):
    return b"".join(iter(lambda: link.recv(2**16), b""))


def statuses(replies):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+)", replies)]


def test_pipelined_requests_are_answered_in_order_with_little_memory(start_sidecar, dial):
    sidecar = start_sidecar(component("s", "state.in-memory"))
    process, link = psutil.Process(sidecar.process.pid), dial(sidecar)
    before, replies = process.memory_info().rss, link.makefile("rb")
    gets = b"GET /v1.0/state/s/absent HTTP/1.1\r\n\r\nGET /v1.0/state/s/k HTTP/1.1\r\n\r\n" * 20_000
    threading.Thread(
        target=link.sendall, args=[save(b"s", "k") + gets + save(b"s", "k", b"connection: close\r\n")]
    ).start()
    assert statuses(replies.read()) == [204, *[204, 200] * 20_000, 204]
    assert process.memory_info().rss - before < 40 * 2**20


def test_a_save_before_bad_bytes_gets_its_own_answer(shared_sidecar, dial, key):
    link = dial(shared_sidecar)
    link.sendall(save(b"redis", key) + b"\0 not HTTP\r\n\r\n")
    assert statuses(until_closed(link)) == [204]


def test_a_refusal_of_a_body_that_was_not_sent_closes_the_connection(shared_sidecar, dial):
    link = dial(shared_sidecar)
    link.sendall(
        b"POST /v1.0/state/redis HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 9999999\r\n\r\n"
    )
    assert statuses(until_closed(link)) == [413]


def test_a_write_that_outlasts_the_shutdown_has_an_unknown_outcome(start_sidecar, start_redis, dial):
    redis = start_redis()
    store = component("s", "state.redis", redisHost=redis.address, readTimeout="100s")
    sidecar = start_sidecar(store, flags=["--dapr-graceful-shutdown-seconds", "1"])
    redis.client.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
    link = dial(sidecar)
    link.sendall(save(b"s", "k"))
    wait_until(lambda: redis.client.info("clients")["blocked_clients"])
    sidecar.process.send_signal(signal.SIGTERM)
    assert (
        json.loads(until_closed(link).partition(b"\r\n\r\n")[2])["details"][0]["reason"] == "OUTCOME_UNKNOWN"
    )


def test_a_preflight_with_a_body_takes_no_room(start_sidecar):
    sidecar = start_sidecar(
        component("s", "state.in-memory"), flags=["--allowed-origins", "http://page.test"]
    )
    preflight, value = (
        {"origin": "http://page.test", "access-control-request-method": "POST"},
        "x" * 3 * 2**20,
    )
    for _ in range(3):
        assert sidecar.http.request("OPTIONS", "/v1.0/state/s", headers=preflight, content=value).is_success
    assert sidecar.http.post("/v1.0/state/s", json=[{"key": "k", "value": value}]).status_code == 204
