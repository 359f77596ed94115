"""`statecar get`, `set`, `delete`, `list` and `watch`, against a real sidecar."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.sidecar.moving import run_with_room
from tests.support.commands import run_here, start
from tests.support.processes import free_port
from tests.support.sidecar import Sidecar, component

TOKEN = "let-me-in"


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    stores = (
        component("store", "state.in-memory", actorStateStore="true"),
        component("other", "state.in-memory"),
    )
    with Sidecar(tmp_path_factory.mktemp("keys"), *stores, env={"DAPR_API_TOKEN": TOKEN}) as sidecar:
        sidecar.http.headers["dapr-api-token"] = TOKEN
        yield sidecar


@pytest.fixture
def statecar(sidecar, capfdbinary, monkeypatch):
    monkeypatch.delenv("DAPR_HTTP_ENDPOINT", raising=False)
    monkeypatch.setenv("DAPR_HTTP_PORT", str(sidecar.port))
    monkeypatch.setenv("DAPR_API_TOKEN", TOKEN)

    def run(*words, status=0):
        ended = run_here(capfdbinary, *words)
        assert ended.status == status, ended.err
        return ended

    return run


@pytest.mark.parametrize("key", ["a/b?c=d#e%41+ \u00e9", "..", "bulk"])
def test_a_key_stays_text(statecar, key):
    statecar("set", "store", key, value := '{"n": 12345678901234567890.10}')
    assert statecar("get", "store", key).out == value.encode()
    assert statecar("list", "store", key).out.decode() == f"{key}\n"
    statecar("delete", "store", key)
    assert statecar("get", "store", key, status=3).out == b""


def test_a_value_is_json_or_a_string_and_a_slip_is_refused(statecar, key):
    for words, saved in [
        (["hello"], b'"hello"'),
        (["007"], b'"007"'),
        (["7"], b"7"),
        (["7", "--string"], b'"7"'),
    ]:
        statecar("set", "store", key, *words)
        assert statecar("get", "store", key).out == saved
    assert "--string" in statecar("set", "store", key, "{a: 1}", status=1).err


def test_conditions_and_expiry(statecar, key):
    statecar("set", "store", key, "1", "--create-only", "--ttl", "15m")
    shown = dict(line.split(": ") for line in statecar("get", "store", key, "-v").err.splitlines())
    assert shown.keys() == {"etag", "expires"}
    assert "already exists" in statecar("set", "store", key, "2", "--create-only", status=1).err
    statecar("set", "store", key, "3", "--etag", shown["etag"])
    for stale in (shown["etag"], ""):  # an unset shell variable must not mean no condition
        statecar("delete", "store", key, "--etag", stale, status=1)
    assert statecar("get", "store", key).out == b"3"


def test_actor_state(statecar, key):
    actor = ("--actor", key, "7")
    statecar("set", "store", "items", "[1]", *actor)
    assert statecar("list", "store", "--actor-type", key).out == b"7||items\n"
    assert "not this app's actor state store" in statecar("delete", "other", "items", *actor, status=1).err
    assert statecar("get", "store", "items", *actor).out == b"[1]"
    statecar("delete", "store", "items", *actor)
    statecar("get", "store", "items", *actor, status=3)


def test_conditions_hold_for_actor_state(statecar, key):
    actor = ("--actor", key, "7")
    statecar("set", "store", "items", "1", *actor, "--create-only")
    statecar("set", "store", "items", "2", *actor, "--create-only", status=1)
    statecar("delete", "store", "items", *actor, "--etag", "stale", status=1)
    assert statecar("get", "store", "items", *actor).out == b"1"


@pytest.mark.parametrize("flag", ["--actor-type", "--port", "--endpoint"])
def test_an_unset_shell_variable_does_not_mean_the_default(statecar, flag):
    assert f"{flag} must not be empty" in statecar("list", "store", flag, "", status=1).err


def test_a_value_that_does_not_fit_on_the_disk_fails(statecar, sidecar, key, tmp_path):
    statecar("set", "store", key, "x" * 50_000)
    with (tmp_path / "value").open("wb") as file:
        status, said = run_with_room(
            1000, "get", "store", key, "--port", sidecar.port, "--token", TOKEN, stdout=file
        )
    assert (status, said) == (1, "statecar get: [Errno 27] File too large\n")


def test_the_apps_own_port_is_not_taken_for_the_sidecars(statecar):
    class AnswersEverything(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n<html>")

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), AnswersEverything) as app:
        threading.Thread(target=app.serve_forever, daemon=True).start()
        for words in (["set", "store", "k", "1"], ["delete", "store", "k"], ["list", "store"]):
            assert "is not a sidecar" in statecar(*words, "--port", app.server_port, status=1).err
        app.shutdown()


def test_list_follows_pages_and_escapes_control_characters(statecar, sidecar, key):
    keys = [f"{key}{number}" for number in range(1200)]
    items = [{"key": each, "value": 1} for each in (*keys, f"{key}\n\x1b")]
    sidecar.http.post("/v1.0/state/other", json=items).raise_for_status()
    listed = statecar("list", "other", key).out.decode().splitlines()
    assert sorted(listed) == sorted([*keys, f'"{key}\\n\\u001b"'])


def test_flags_beat_variables_and_failures_name_the_fix(statecar, sidecar, monkeypatch):
    assert '"absent" is not found' in statecar("list", "absent", status=1).err
    assert "DAPR_API_TOKEN" in statecar("list", "store", "--token", "wrong", status=1).err
    assert "is not an address" in statecar("list", "store", "--port", "http", status=1).err
    monkeypatch.setenv("DAPR_HTTP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert "no answer from a sidecar" in statecar("list", "store", status=1).err
    statecar("list", "store", "--port", sidecar.port)
    statecar("list", "store", "--endpoint", sidecar.url)


def test_watch_prints_the_state_and_then_each_change(statecar, sidecar, key):
    reach = {"DAPR_HTTP_PORT": str(sidecar.port), "DAPR_API_TOKEN": TOKEN}
    with start("set", "store", key, "-", env=reach, stdin=subprocess.PIPE) as setting:
        setting.communicate(b'\xef\xbb\xbf{"a":\r\n1}\r\n')
    with start("watch", "store", key, env=reach, stdout=subprocess.PIPE) as watch:
        try:
            first = json.loads(watch.stdout.readline())
            assert (first["event"], first["key"], first["value"]) == ("put", key, {"a": 1})
            assert json.loads(watch.stdout.readline()) == {"event": "synced"}
            statecar("delete", "store", key)
            assert json.loads(watch.stdout.readline()) == {"event": "delete", "key": key}
        finally:
            watch.kill()


def test_list_a_range_with_exact_values(statecar, key):
    for number in range(4):
        statecar("set", "store", f"{key}{number}", f'{{"n":\n{number}.10}}')
    flags = "--start", f"{key}1", "--end", f"{key}3", "--reverse", "--values"
    lines = [
        json.loads(line, parse_float=str) for line in statecar("list", "store", key, *flags).out.splitlines()
    ]
    assert [(line["key"], line["data"]["n"]) for line in lines] == [(f"{key}2", "2.10"), (f"{key}1", "1.10")]
