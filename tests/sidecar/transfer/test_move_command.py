"""`statecar move`, and the other commands on a store that is moving or has moved."""

import json

import pytest

from statecar.cli import transfer
from statecar.state.move_record import MoveStatus
from statecar.transfer.progress import Progress
from tests.sidecar.moving import VALUES, Moving


@pytest.fixture
def moving(tmp_path, shared_redis, capfdbinary):
    return Moving(tmp_path, shared_redis, capfdbinary)


def test_an_app_with_no_sidecar_is_moved_and_commands_follow_its_data(moving):
    moving.plant(planted := VALUES | {"cart||7||items": b"[1]"})
    target, held = moving.sqlite(name="next"), moving.manifest(moveTo="next", holdCutover="true")
    (file := moving.folder / "typed.jsonl").write_text('{"key":"during","value":1}')

    assert "remove holdCutover" in moving.run("move", held).err
    assert "partial copy" in moving.run("export", target, "-", status=1).err
    assert "partial copy" in moving.run("import", file, target, status=1).err
    moving.run("import", file, held)
    assert "the data is being moved" in moving.run("export", held, "-").err

    source = moving.manifest(moveTo="next")
    for _ in range(2):
        assert "Moved" in moving.run("move", source).err
    stale = moving.manifest()
    for words in (
        ("export", stale, "-"),
        ("import", file, stale),
        ("copy", stale, moving.manifest(keyPrefix="x")),
    ):
        assert 'has moved from this place to that of the Component "next"' in moving.run(*words, status=1).err

    file.write_text('{"key":"after","value":1}')
    moving.run("import", file, source)
    moving.run("export", source, file, "--overwrite")
    moving.run("import", file, moving.manifest(), app=moving.other)
    assert moving.stored(moving.other) == planted | {"during": b"1", "after": b"1"}
    assert moving.stored() == planted | {"during": b"1"}


def test_a_move_that_cannot_go_on_says_why(moving, monkeypatch):
    monkeypatch.setattr(transfer, "_BLOCKED_SECONDS", 0)
    moving.plant({"k": b"1"})
    assert "has no moveTo" in moving.run("move", moving.manifest(), status=1).err
    source = moving.manifest(moveTo="next")
    assert 'no state Component named "next"' in moving.run("move", source, status=1).err
    moving.run("copy", moving.manifest(), moving.sqlite(name="next"))
    assert "already has keys" in moving.run("move", source, status=1).err


def test_no_command_uses_a_wiped_source_while_the_target_is_down(moving, start_redis):
    server = start_redis()
    moving.plant({"k": b"1"})
    moving.manifest(name="next", redisHost=server.address)
    source = moving.manifest(moveTo="next")
    (file := moving.folder / "typed.jsonl").write_text('{"key":"lost","value":1}')
    moving.run("move", source)
    server.stop()
    moving.server.client.delete(*moving.server.client.keys(f"*{moving.app}*"))

    for words in (("import", file, source), ("move", source)):
        assert "whether the data has moved" in moving.run(*words, status=1).err
    assert moving.stored() == {}


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    progress = Progress(names_all=False, max_rate=None)
    progress._gap = 0
    progress.show_move(MoveStatus("Copying", "next", 2500, 10_000, 75))
    assert capsys.readouterr().err.endswith("[######------------------] 2,500 of 10,000 keys, 0:01:15 left")


def test_in_a_pod_a_command_takes_the_component_that_the_sidecar_has(moving, monkeypatch):
    def receive(**assignment):
        (moving.folder / "definitions.json").write_text(
            json.dumps({"trust": "", "stores": {"store": assignment}})
        )

    moving.plant({"k": b"1"})
    export = ("export", "cluster:store", "-")
    assert "statecar.io/command-container" in moving.run(*export, status=1).err
    monkeypatch.setenv("STATECAR_CACHE_DIR", str(moving.folder))
    served = {"name": "store", "type": "state.redis", "metadata": {"redishost": moving.server.address}}
    receive(wanted=served, proven=served, outside_writer="the pod old has only daprd")
    ended = moving.run(*export)
    assert b'{"key":"k","value":1}' in ended.out
    assert "must not change: the pod old has only daprd" in ended.err
    assert "check its scopes" in moving.run("export", "cluster:other", "-", status=1).err
    receive(wanted=served | {"metadata": served["metadata"] | {"redisdb": "3"}}, proven=served)
    assert "has not loaded" in moving.run(*export, status=1).err
