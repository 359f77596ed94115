"""`statecar get`, `set`, `delete`, `list` and `watch`, against a running sidecar."""

import argparse
import codecs
import json
import math
import signal
import sys
from typing import BinaryIO

import msgspec

from statecar import text
from statecar.cli.client import CallFailed, Client, add_address_arguments, message_of
from statecar.cli.output import open_stdout

NOT_FOUND = 3
# An empty value here is usually an unset shell variable. Taking it as absent would silently drop a
# condition, or act on other keys or another sidecar.
_NEVER_EMPTY = {
    "store": "the store",
    "key": "the key",
    "etag": "--etag",
    "start": "--start",
    "end": "--end",
    "actor_type": "--actor-type",
    "dapr_http_port": "--port",
    "endpoint": "--endpoint",
}


class _Page(msgspec.Struct):
    keys: list[str]
    results: list[msgspec.Raw] = []
    """Raw, so that every digit is kept."""
    token: str | None = None


def add_arguments(name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(command=name)
    add("store", metavar="STORE", help="the Component's name")
    if name in ("list", "watch"):
        add("prefix", nargs="?", default="", metavar="PREFIX")
        add("--actor-type", metavar="TYPE", help="that type's state, as ID||KEY, in place of plain keys")
    else:
        add("key", metavar="KEY")
        add("--actor", nargs=2, metavar=("TYPE", "ID"), help="the key is this actor's")
    if name == "list":
        add("--start", metavar="KEY", help="from this key on")
        add("--end", metavar="KEY", help="up to this key, which is left out")
        add("--reverse", action="store_true", help="the last key first")
        add("--values", action="store_true", help="a line of JSON for each key, with its value")
    if name == "watch":
        add("--key", metavar="KEY", help="only this key, in place of a prefix")
    if name == "get":
        add("--verbose", "-v", action="store_true", help="show the ETag and the expiry, on stderr")
    if name == "set":
        add("value", metavar="VALUE", help="JSON, plain text for a string, or - for stdin")
        add("--string", action="store_true", help="save a string, even if the value looks like JSON")
        add("--ttl", metavar="DURATION", help="such as 90 or 15m")
    if name in ("set", "delete"):
        condition = parser.add_mutually_exclusive_group()
        condition.add_argument("--etag", help="only if the key has this ETag")
        if name == "set":
            condition.add_argument("--create-only", action="store_true", help="only if the key is absent")
    add_address_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    command = {"get": _get, "set": _set, "delete": _delete, "list": _list, "watch": _watch}[options.command]
    try:
        for name, label in _NEVER_EMPTY.items():
            if getattr(options, name, None) == "":
                raise CallFailed(f"{label} must not be empty")
        with open_stdout() as out:
            return command(Client(options), options, out)
    except BrokenPipeError:  # as under `| head`
        return 128 + signal.SIGPIPE
    except (CallFailed, OSError, UnicodeError) as error:
        cause = "keys and values must be UTF-8 text" if isinstance(error, UnicodeError) else error
        print(f"statecar {options.command}: {cause}", file=sys.stderr)
        return 1


def _get(client: Client, options: argparse.Namespace, out: BinaryIO) -> int:
    place = _actor_path(client, options) if options.actor else ["v1.0", "state", options.store]
    with client.call("GET", [*place, options.key], {}) as reply:
        value = reply.read()
    if reply.status == 204:
        print(f"statecar get: there is no key {text.quote(options.key)}", file=sys.stderr)
        return NOT_FOUND
    for label, header in (("etag", "etag"), ("expires", "metadata.ttlExpireTime")):
        if options.verbose and header in reply.headers:
            print(f"{label}: {reply.headers[header]}", file=sys.stderr)
    # A pipe or a file gets the exact bytes.
    out.write(value + b"\n" * out.isatty())
    return 0


def _set(client: Client, options: argparse.Namespace, _out: BinaryIO) -> int:
    item: dict[str, object] = {"key": options.key, "value": _value(options), "etag": options.etag}
    if options.ttl is not None:
        try:
            item["metadata"] = {"ttlInSeconds": str(math.ceil(text.positive_duration(options.ttl)))}
        except ValueError as error:
            raise CallFailed(f"--ttl {error}") from None
    if options.create_only:
        item["options"] = {"concurrency": "first-write"}
    return _write(client, options, "upsert", item, ["v1.0", "state", options.store])


def _delete(client: Client, options: argparse.Namespace, _out: BinaryIO) -> int:
    item: dict[str, object] = {"key": options.key, "etag": options.etag}
    return _write(client, options, "delete", item, ["statecar", "v1", options.store, "delete"])


def _write(
    client: Client, options: argparse.Namespace, operation: str, item: dict[str, object], path: list[str]
) -> int:
    if options.actor:
        path, item = _actor_path(client, options), {"operation": operation, "request": item}
    with client.call("POST", path, {}, msgspec.json.encode([item])) as reply:
        if reply.status != 204:
            raise client.not_a_sidecar()
    return 0


def _list(client: Client, options: argparse.Namespace, out: BinaryIO) -> int:
    query = {"prefix": options.prefix, "actorType": options.actor_type, "token": None}
    query |= {"start": options.start, "end": options.end}
    query |= {name: "true" for name in ("reverse", "values") if getattr(options, name)}
    while True:
        with client.call("GET", ["statecar", "v1", options.store, "keys"], query) as reply:
            try:
                page = msgspec.json.decode(reply.read(), type=_Page)
            except ValueError:
                raise client.not_a_sidecar() from None
        if options.values:
            out.writelines(msgspec.json.format(result, indent=-1) + b"\n" for result in page.results)
        else:
            # A key with a line break or a terminal's escape code is shown as a JSON string.
            shown = (key if key.isprintable() and key[0] != '"' else json.dumps(key) for key in page.keys)
            out.write("".join(f"{key}\n" for key in shown).encode())
        if not page.token:
            return 0
        query["token"] = page.token


def _watch(client: Client, options: argparse.Namespace, out: BinaryIO) -> int:
    query = {"prefix": options.prefix, "actorType": options.actor_type, "key": options.key, "synced": "true"}
    with client.call("GET", ["statecar", "v1", options.store, "watch"], query) as reply:
        event = b""
        for line in reply:
            field, _, content = line.rstrip(b"\n").partition(b": ")
            if field == b"event":
                event = content
            elif field == b"data" and line.endswith(b"\n"):
                if event == b"error":
                    raise CallFailed(message_of(content, "the watch failed"))
                rest = b"}" if content == b"{}" else b"," + content[1:]
                out.write(b'{"event":"%s"%s\n' % (event, rest))
                out.flush()
    raise CallFailed("the sidecar ended the watch")


def _value(options: argparse.Namespace) -> msgspec.Raw | str:
    if options.value == "-":
        written = codecs.decode(sys.stdin.buffer.read(), "utf-8-sig")
        if not (written or options.string):
            raise CallFailed("stdin is empty; kubectl exec passes it on only with -i")
    else:
        written = options.value
    if not options.string:
        try:
            return msgspec.json.decode(written.encode(), type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError) as error:
            if written.lstrip().startswith(("{", "[", '"')):
                raise CallFailed(f"the value is not JSON; mend it, or add --string: {error}") from None
    return written


def _actor_path(client: Client, options: argparse.Namespace) -> list[str]:
    """Actor routes name no store, so first check that the named store is the actor state store."""
    health = client.get_json(["statecar", "v1", options.store, "health"], {})
    if not health.get("actorStateStore"):
        raise CallFailed(f"{text.quote(options.store)} is not this app's actor state store")
    return ["v1.0", "actors", *options.actor, "state"]
