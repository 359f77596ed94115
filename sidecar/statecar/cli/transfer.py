"""`statecar copy`, `export`, `import` and `reencrypt`, which talk to the stores themselves."""

import argparse
import contextlib
import gc
import os
import sqlite3
import sys
from pathlib import Path

import uvloop

from statecar.cli.arguments import parse_app_id, typed
from statecar.cli.output import open_stdout
from statecar.state.keys import ACTORS, PLAIN
from statecar.text import integer, quote
from statecar.transfer import components, copying, importing
from statecar.transfer.delivery import WriteMode
from statecar.transfer.endpoint import Endpoint, connected
from statecar.transfer.entries import TransferError, counted
from statecar.transfer.exporting import Export
from statecar.transfer.extras import Extras
from statecar.transfer.progress import Outcome, Progress
from statecar.transfer.reencryption import reencrypt
from statecar.transfer.walk import Actors, Walk

_MANIFESTS = "a file or a folder with the store's Component"


def _file_or_stream(written: str) -> Path | None:
    return None if written == "-" else Path(written)


def _rate(written: str) -> int:
    if (rate := integer(written)) < 1:
        raise ValueError("must be 1 or more")
    return rate


def add_arguments(name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(command=name)
    if name == "import":
        add("file", type=_file_or_stream, metavar="FILE", help="JSON Lines, or - for stdin")
    add("manifests", type=Path, metavar="SOURCE" if name == "copy" else "STORE", help=_MANIFESTS)
    add("--app-id", "-a", type=typed(parse_app_id), required=True, help="whose state")
    add("--store", metavar="NAME", help="which Component, if there are several")
    add("--namespace", "-n", default=os.environ.get("NAMESPACE"), help="the app's; default: $NAMESPACE")
    if name == "copy":
        add("target", type=Path, metavar="TARGET", help=_MANIFESTS)
        add("--to-app-id", type=typed(parse_app_id), metavar="APP_ID", help="default: --app-id")
        add("--to-store", metavar="NAME", help="which Component of the target, if there are several")
        add("--to-namespace", metavar="NAMESPACE", help="default: --namespace")
        extras = parser.add_mutually_exclusive_group().add_argument
        extras("--delete-extra", action="store_true", help="delete the target's keys that the source lacks")
        extras("--keep-extra", action="store_true", help="leave them, and do not fail for them")
    if name in ("copy", "export"):
        add("--prefix", default="", help="only the keys that start with this, and no actor state")
    if name in ("copy", "import"):
        add("--overwrite", action="store_true", help="replace keys that differ in the target")
    if name != "import":
        add("--skip-actors", action="store_true", help="leave out the app's actor state")
    if name != "reencrypt":
        add("--allow-empty", action="store_true", help="do not fail for finding no keys")
    if name in ("copy", "reencrypt"):
        add("--unprefixed", action="store_true", help="with keyPrefix none: all keys are this Component's")
    if name == "export":
        add("file", type=_file_or_stream, metavar="FILE", help="gets the decrypted data; - for stdout")
        add("--overwrite", action="store_true", help="replace the file")
        add("--skip-unreadable", action="store_true", help="go on past values that cannot be decoded")
    else:
        add(
            "--shared-prefix",
            action="store_true",
            help="another Component, with other encryption, has it too",
        )
        add("--checkpoint", metavar="FILE", help="not needed: a second run writes only what is missing")
    add("--max-rate", type=typed(_rate), metavar="N", help="keys a second, to spare a busy store")
    add("--verbose", "-v", action="store_true", help="name every key that differs or fails")


def execute(options: argparse.Namespace) -> int:
    progress = Progress(names_all=options.verbose, max_rate=options.max_rate)
    gc.set_threshold(50_000)  # the default makes the collector rescan the batches in flight too often
    try:
        return int(not uvloop.run(_Command(options, progress).run()))
    except TransferError as error:
        cause = str(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except sqlite3.Error as error:
        cause = f"cannot keep track of the keys in a temporary file; check TMPDIR: {error}"
    if progress.counts:
        progress.say(f"stopped after {progress.summary()}")
    print(f"statecar {options.command}: {cause}", file=sys.stderr)
    return 1


class _Command:
    def __init__(self, options: argparse.Namespace, progress: Progress) -> None:
        self._options, self._progress = options, progress
        self._stack = contextlib.AsyncExitStack()

    async def run(self) -> bool:
        """Returns true if no key differed or failed."""
        steps = {
            "copy": self._copy,
            "export": self._export,
            "import": self._import,
            "reencrypt": self._reencrypt,
        }
        async with self._stack:
            await steps[self._options.command]()
        self._progress.say(self._progress.summary())
        return self._progress.is_clean

    async def _copy(self) -> None:
        options = self._options
        source = await self._open("from")
        namespace = options.namespace if options.to_namespace is None else options.to_namespace
        target = await self._connect(
            "to", options.target, options.to_store, options.to_app_id or options.app_id, namespace
        )
        walk = copying.source_walk(source, target, options.prefix, skip_actors=options.skip_actors)
        if options.delete_extra and not (target.plan.prefix or options.unprefixed):
            raise TransferError(
                "with keyPrefix none --delete-extra could delete another app's keys: "
                "if the target's are all this Component's, add --unprefixed"
            )
        if walk.actors is Actors.TAKE and not target.plan.common.actor_store:
            self._progress.say("the target will serve actor state only once it has actorStateStore")
        self._warn_if_listing_lags(source)
        extras = (
            Extras.DELETE if options.delete_extra else Extras.KEEP if options.keep_extra else Extras.REPORT
        )
        copy = copying.Copy(walk, target, self._progress, extras)
        await source.check_keys()
        target.will_write(copy.spaces_written, shared_prefix=options.shared_prefix)
        await copy.run(self._mode(), allow_empty=options.allow_empty)

    async def _export(self) -> None:
        options, source = self._options, await self._open("from")
        self._warn_if_listing_lags(source)
        if not options.skip_unreadable:
            await source.check_keys()
        walk = Walk(source, options.prefix, Actors.of(source, skip=options.skip_actors))
        export = Export(
            walk, self._progress, skip_unreadable=options.skip_unreadable, allow_empty=options.allow_empty
        )
        if options.file:
            await export.to_file(options.file, overwrite=options.overwrite)
        else:
            await export.to_stream(self._stack.enter_context(open_stdout()))

    async def _import(self) -> None:
        options = self._options
        target = await self._open("to")
        self._progress.say(f"checking {options.file or 'stdin'}")
        with importing.checked(options.file) as source:
            if not (source.keys or options.allow_empty):
                raise TransferError(f"{source.label} has no keys; if that is right, give --allow-empty")
            self._progress.say(f"it has {counted(source.keys)}")
            spaces = (PLAIN, ACTORS) if source.has_actors else (PLAIN,)
            target.will_write(spaces, shared_prefix=options.shared_prefix)
            await importing.import_file(source, target, self._progress, self._mode())

    async def _reencrypt(self) -> None:
        options, progress, endpoint = self._options, self._progress, await self._open("in")
        if options.skip_actors and endpoint.plan.common.actor_store:
            raise TransferError(
                "this Component's actor state would need the old key: leave out --skip-actors"
            )
        self._warn_if_listing_lags(endpoint)
        endpoint.will_write(endpoint.store.spaces, shared_prefix=options.shared_prefix)
        walk = Walk(endpoint, "", Actors.of(endpoint, skip=options.skip_actors))
        await reencrypt(walk, progress, unprefixed=options.unprefixed)
        if not progress.counts.total():
            raise TransferError(f"found no keys in {endpoint}: check --app-id and the Component's keyPrefix")
        if not progress.is_clean:
            return
        progress.start_over("checking again")
        await reencrypt(walk, progress, unprefixed=options.unprefixed)
        if late := progress.counts[Outcome.WRITTEN]:
            raise TransferError(
                f"{late:,} more were saved the old way meanwhile: keep the old key, "
                "give every sidecar this Component, and run this again"
            )
        if progress.is_clean:
            progress.say(f"here, no value of {quote(options.app_id)} needs another key")

    def _mode(self) -> WriteMode:
        return WriteMode.REPLACE if self._options.overwrite else WriteMode.CREATE

    async def _open(self, role: str) -> Endpoint:
        options = self._options
        return await self._connect(role, options.manifests, options.store, options.app_id, options.namespace)

    async def _connect(
        self, role: str, path: Path, name: str | None, app_id: str, namespace: str | None
    ) -> Endpoint:
        plan = await components.load(path, name, app_id, namespace)
        endpoint = await self._stack.enter_async_context(connected(plan))
        keys = f"keys under {quote(plan.prefix)}" if plan.prefix else "keys with no prefix"
        self._progress.say(f"{role} {endpoint}, {keys}{', encrypted' * plan.encrypts_writes}")
        return endpoint

    def _warn_if_listing_lags(self, source: Endpoint) -> None:
        if not source.store.scans_strongly:
            self._progress.say(
                f"{source} may not list its newest keys yet: "
                "run this again a while after the app's last write"
            )
