"""Export and import."""

import io
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from statecar.stores.base import KeyPage
from statecar.stores.drivers.redis.driver import RedisDriver
from statecar.transfer import lines
from statecar.transfer.entries import Entry, Name, TransferError
from tests.sidecar.moving import VALUES, Moving, run_with_room, sealed
from tests.support.commands import start
from tests.support.processes import wait_until

TYPED = '{"key": "caf\u00e9", "value": {"n": 1.10}}\n{"value": "aGk=", "encoding": "base64", "key": "b"}\n'


@pytest.fixture
def moving(tmp_path, shared_redis, capfdbinary):
    return Moving(tmp_path, shared_redis, capfdbinary)


def released_end(keys):
    """The last line as the last release wrote it, with no checksum."""
    return b'{"statecarExport":"end","keys":%d}\n' % keys


def read(content):
    return [entry for _, entry in lines.read_entries(io.BytesIO(content), "file")]


def test_a_private_file_carries_everything(moving):
    values, file = VALUES | {"cart||7||items": b"[1]"}, moving.folder / "state.jsonl"
    moving.plant({key: sealed(value, "old") for key, value in values.items()})
    moving.plant({"lease": sealed(b"1", "old")}, ttl=1000)
    export = ("export", moving.manifest(keys=["old"]), file, "--plain-text")
    moving.run(*export)
    assert file.stat().st_mode & 0o777 == 0o600
    assert b'{"key":"digits","value":%s}\n' % VALUES["digits"] in file.read_bytes()
    assert [each.name for each in moving.folder.glob("state.jsonl*")] == [file.name]
    moving.run("import", file, moving.manifest(), app=moving.other)
    assert moving.stored(moving.other) == values | {"lease": b"1"}
    assert 700 < moving.ttl("lease", moving.other) <= 1002
    again = moving.run("import", file, moving.manifest(), app=moving.other)
    assert f"{len(values) + 1} already right" in again.err

    file.chmod(0o644)
    assert "exists; --overwrite" in moving.run(*export, status=1).err
    moving.run(*export, "--overwrite")
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_store_with_whole_second_expiries_is_exported(moving):
    moving.plant(VALUES, ttl=1000)
    moving.run("copy", moving.manifest(), moving.sqlite())
    moving.run("export", moving.sqlite(), file := moving.folder / "state.jsonl")
    moving.run("import", file, moving.manifest(), app=moving.other)
    assert moving.stored(moving.other) == VALUES
    assert 700 < moving.ttl("digits", moving.other) <= 1005


def test_a_pipe_carries_an_export(moving):
    moving.plant(VALUES)
    exported = moving.run("export", moving.manifest(), "-").out
    with start("import", "-", moving.manifest(), "-a", moving.other, stdin=subprocess.PIPE) as process:
        process.communicate(exported)
    assert (process.returncode, moving.stored(moving.other)) == (0, VALUES)


def test_a_killed_export_leaves_nothing_that_imports_and_the_next_has_no_old_value(moving):
    file, partial = (moving.folder / f"all.jsonl{end}" for end in ("", ".partial"))
    values = {f"k{number}": b'"%0500d"' % number for number in range(600)}
    moving.plant(values)
    export = ("export", moving.manifest(), file)
    with start(*export, "--app-id", moving.app, "--max-rate", 10, "--no-snapshot") as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size, 120)
        assert "another export is writing" in moving.run(*export, status=1).err
        process.kill()
    assert not file.exists()
    assert partial.stat().st_mode & 0o777 == 0o600
    moving.run("import", partial, moving.manifest(), app=moving.other, status=1)
    assert moving.stored(moving.other) == {}

    moving.plant(newer := dict.fromkeys(values, b"2"))
    moving.run(*export)
    assert {entry.name.key: entry.value for entry in read(file.read_bytes())} == newer


def test_a_file_that_does_not_read_back_gets_no_name(moving, monkeypatch):
    to_line = lines.to_line
    monkeypatch.setattr(lines, "to_line", lambda *entry: to_line(*entry).replace(b"1", b"2"))
    moving.plant({"k": b"1"})
    said = moving.run("export", moving.manifest(), moving.folder / "state.jsonl", status=1).err
    assert "does not read back" in said
    assert not list(moving.folder.glob("state.jsonl*"))


def test_an_export_of_nothing_keeps_the_backup(moving):
    moving.plant({"order-1": sealed(b"1", "old")})
    store, file = moving.manifest(keys=["old"]), moving.folder / "state.jsonl"
    moving.run("export", store, file)
    backup, again = file.read_bytes(), (file, "--overwrite")
    assert "check --app-id" in moving.run("export", store, *again, app="mistyped", status=1).err
    assert "check --prefix" in moving.run("export", store, *again, "--prefix", "oder", status=1).err
    moving.run("export", moving.manifest(keys=["new"]), *again, "--skip-unreadable", status=1)
    assert [each.read_bytes() for each in moving.folder.glob("state.jsonl*")] == [backup]
    with pytest.raises(TransferError, match="cut off"):
        read(moving.run("export", store, "-", app="mistyped", status=1).out)

    moving.run("export", store, *again, "--allow-empty", app="mistyped")
    assert read(file.read_bytes()) == []
    assert "has no keys" in moving.run("import", file, store, status=1).err
    moving.run("import", file, store, "--allow-empty")


def test_a_mistyped_app_id_under_a_fixed_prefix_does_not_drop_the_actors_from_a_backup(moving):
    moving.plant({"k": b"1", "cart||7||items": b"[]"})
    export = ("export", moving.manifest(keyPrefix=moving.app), file := moving.folder / "state.jsonl")
    moving.run(*export)
    assert "has actor state" in moving.run(*export, "--overwrite", app="mistyped", status=1).err
    assert len(read(file.read_bytes())) == 2


def test_a_wrong_key_prefix_does_not_drop_the_plain_keys_from_a_backup(moving):
    moving.plant({"cart||7||items": b"[]"})
    moving.plant({"k": b"1"}, moving.other)
    right, wrong = moving.manifest(keyPrefix=moving.other), moving.manifest()
    moving.run("export", right, file := moving.folder / "state.jsonl")
    assert "has plain keys" in moving.run("export", wrong, file, "--overwrite", status=1).err
    assert len(read(file.read_bytes())) == 2


def test_a_full_disk_or_a_closed_pipe_fails_an_export(moving):
    moving.plant({"k": b'"%0200000d"' % 1})
    export, file = (
        ("export", "--no-snapshot", "-a", moving.app, moving.manifest()),
        moving.folder / "state.jsonl",
    )
    moving.run("export", moving.manifest(), file)
    backup = file.read_bytes()
    with (moving.folder / "redirected").open("wb") as redirected:
        for words in ([file, "--overwrite"], ["-"]):
            status, said = run_with_room(len(backup) - 5, *export, *words, stdout=redirected)
            assert (status, "File too large" in said, "Traceback" in said) == (1, True, False), said
    assert [each.read_bytes() for each in moving.folder.glob("state.jsonl*")] == [backup]
    with start(*export, "-", stdout=subprocess.PIPE) as process:
        process.stdout.read(10)
    assert process.returncode == 1


def test_overwrite_counts_a_ttl_from_this_import(moving):
    moving.plant({"lease": b"1"}, ttl=100)
    (file := moving.folder / "typed.jsonl").write_text('{"key":"lease","value":1,"ttlInSeconds":9000}')
    moving.run("import", file, moving.manifest(), "--overwrite")
    assert moving.ttl("lease") > 8000


def test_a_key_that_the_store_lists_twice_is_exported_once(moving, monkeypatch):
    async def scan(_self, _prefix, cursor, _limit, _strong):
        return KeyPage([f"{moving.app}||k"], None if cursor else "more")

    monkeypatch.setattr(RedisDriver, "scan", scan)
    moving.plant({"k": b"1"})
    assert read(moving.run("export", moving.manifest(), "-", "--no-snapshot").out) == [Entry(Name("k"), b"1")]


def test_an_export_that_lacks_a_key_gets_its_name_only_when_told(moving):
    moving.plant({"good": sealed(b"1", "old"), "bad": b"2"})
    export = ("export", moving.manifest(keys=["old"]), file := moving.folder / "state.jsonl")
    assert '"bad"' in moving.run(*export, status=1).err
    assert not file.exists()
    moving.run(*export, "--skip-unreadable", "--plain-text", status=1)
    assert read(file.read_bytes()) == [Entry(Name("good"), b"1")]


def test_an_export_does_not_write_to_a_draft_that_others_can_read(moving):
    (draft := moving.folder / "state.jsonl.partial").touch()
    draft.chmod(0o644)
    said = moving.run("export", moving.manifest(), moving.folder / "state.jsonl", status=1).err
    assert "others could read" in said
    assert draft.read_bytes() == b""


def test_import_honours_expiry_and_writes_nothing_from_a_faulty_file(moving):
    file = moving.folder / "typed.jsonl"
    good = (
        '{"key":"past","value":1,"expiresAt":"2001-01-01T00:00:00Z"}\n'
        '{"key":"lease","value":1,"ttlInSeconds":900}\n' + '{"key":"twice","value":1}\n' * 2
    )
    file.write_text(good + '{"key":"twice","value":2}\n')
    said = moving.run("import", file, moving.manifest(), status=1).err
    assert f'{file}:5: the key "twice" is also on line 3' in said
    assert moving.stored() == {}
    file.write_text(good)
    for _ in range(2):
        assert "1 expired" in moving.run("import", file, moving.manifest()).err
    assert moving.stored() == {"lease": b"1", "twice": b"1"}
    assert 600 < moving.ttl("lease") <= 900


@pytest.mark.parametrize(
    "content",
    [
        TYPED.encode("utf-8-sig"),
        TYPED.replace("\n", "\r\n").encode("utf-16"),
        TYPED.replace("\n", "\r").encode(),
        TYPED.rstrip().encode(),
        ("\n" + TYPED.replace("\n", " \t\n\n  ")).encode(),
        b"".join(line.encode("utf-8-sig") for line in TYPED.splitlines(keepends=True)),
        b"".join(lines.BEGIN + line.encode() + released_end(1) for line in TYPED.splitlines(keepends=True)),
    ],
    ids=["bom", "powershell", "cr", "no-final-newline", "blanks", "joined", "two-exports"],
)
def test_files_as_people_save_them(content):
    assert read(content) == [Entry(Name("caf\u00e9"), b'{"n": 1.10}'), Entry(Name("b"), b"hi")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"key":"k","value":', "whole JSON object"),
        (b'[{"key":"k","value":1}]', "one JSON object"),
        (b'{"key":"k"}', '"value" is a required'),
        (b'{"value":1}', '"key" is a required'),
        (b'{"key":"a||b","value":1}', "can't contain"),
        (b'{"key":"k","value":1,"ttl":5}', "unknown field `ttl`"),
        (b'{"key":"k","value":1,"ttlInSeconds":"soon"}', "ttlInSeconds must be"),
        (b'{"key":"k","value":1,"expiresAt":"2030-01-01T00:00:00"}', "timezone"),
        (b'{"key":"k","value":1,"actorId":"7"}', '"actorType" is a required'),
        (b'{"key":"k","value":1,"actorType":"a|","actorId":"7"}', "actorType must not"),
        (b'{"key":"k","value":"?","encoding":"base64"}', "string of base64"),
        (b'{"key":"k","value":"caf\xe9"}', "not UTF-8"),
        (b'{"key":"k","value":%s}' % (b"[" * 100_000), "nests too deeply"),
        (lines.BEGIN, "last line is missing"),
        (released_end(2), "first line is missing"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_fault_names_its_line(line, message):
    with pytest.raises(TransferError, match=f"^file:4: .*{message}"):
        read(TYPED.encode() + b"\r\n" + line)


def test_an_export_that_is_cut_anywhere_or_lacks_a_line_is_refused():
    whole = lines.BEGIN + TYPED.encode() + released_end(2)
    assert len(read(whole)) == 2
    for length in range(len(whole) - 1):
        with pytest.raises(TransferError):
            read(whole[:length])
    with pytest.raises(TransferError, match="had 3 keys, but the file has 2"):
        read(lines.BEGIN + TYPED.encode() + released_end(3))


@given(
    st.text(min_size=1).filter(lambda key: "||" not in key),
    st.binary()
    | st.text('[]{}",:\\u01e.- \t\r\n').map(str.encode)
    | st.text().map(lambda s: json.dumps(s).encode()),
)
def test_any_key_and_bytes_survive_a_line(key, value):
    assert read(lines.to_line(Entry(Name(key), value))) == [Entry(Name(key), value)]
