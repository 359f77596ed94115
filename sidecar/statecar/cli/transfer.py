"""`statecar move`, `copy`, `export`, `import` and `reencrypt`, which talk to the stores themselves."""

import argparse
import asyncio
import contextlib
import gc
import os
import signal
import sqlite3
import sys
from pathlib import Path

import uvloop

from statecar.cli.arguments import parse_app_id, typed
from statecar.cli.output import open_stdout
from statecar.moving.relocation import Relocation
from statecar.state.keys import ACTORS, PLAIN
from statecar.state.plan import BY_ITS_COMPONENT
from statecar.text import integer, quote
from statecar.transfer import components, copying, importing, moves
from statecar.transfer.delivery import WriteMode
from statecar.transfer.endpoint import Endpoint, connected
from statecar.transfer.entries import ACTOR_STATE, TransferError, counted
from statecar.transfer.exporting import Export, ExportOptions
from statecar.transfer.extras import Extras
from statecar.transfer.progress import Outcome, Progress
from statecar.transfer.reencryption import reencrypt
from statecar.transfer.walk import Actors, Walk

_MANIFESTS = "a file or a folder with the store's Component; or, in a pod, cluster:NAME"
_BLOCKED_SECONDS = 10.0
"""How long `move` gives a block to pass, as when sidecars are still loading the edit."""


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
    if name != "export":
        add("--shared-prefix", action="store_true", help="a Component with other encryption has it too")
    if name == "move":
        parser.set_defaults(verbose=False, max_rate=None)
        return
    if name == "copy":
        add("target", type=Path, metavar="TARGET", help=_MANIFESTS)
        add("--to-app-id", type=typed(parse_app_id), metavar="APP_ID", help="default: --app-id")
        add("--to-store", metavar="NAME", help="which Component of the target, if there are several")
        add("--to-namespace", metavar="NAMESPACE", help="default: --namespace")
        add("--keep-extra", action="store_true", help="accept keys that only the target has")
    if name != "reencrypt":
        add("--prefix", default="", help="only the keys that start with this, and no actor state")
    if name in ("copy", "import"):
        add("--overwrite", action="store_true", help="replace keys that differ in the target")
    if name != "import":
        add("--skip-actors", action="store_true", help="leave out the app's actor state")
    if name != "reencrypt":
        add("--allow-empty", action="store_true", help="do not fail for finding no keys")
    if name == "import":
        add("--dry-run", action="store_true", help="say what would change, and change nothing")
        add("--prune", action="store_true", help="delete the keys that the export lacks")
        add("--decrypt-with", metavar="NAME", help="the Component with the file's key; default: the store")
    if name in ("import", "reencrypt"):
        add("--unprefixed", action="store_true", help="with keyPrefix none: all keys are this Component's")
    if name == "export":
        add("file", type=_file_or_stream, metavar="FILE", help="JSON Lines, or - for stdout")
        add("--plain-text", action="store_true", help="decrypt the values of an encrypted store")
        add("--no-snapshot", action="store_true", help="only read, and take each key as it then is")
        add("--overwrite", action="store_true", help="replace the file")
        add("--skip-unreadable", action="store_true", help="go on past values that cannot be decoded")
    else:
        add("--checkpoint", metavar="FILE", help="not needed: a second run writes only what is missing")
    add("--max-rate", type=typed(_rate), metavar="N", help="keys a second, to spare a busy store")
    add("--verbose", "-v", action="store_true", help="name every key that differs or fails")


def execute(options: argparse.Namespace) -> int:
    progress = Progress(names_all=options.verbose, max_rate=options.max_rate)
    gc.set_threshold(50_000)  # the default makes the collector rescan the batches in flight too often
    try:
        return int(not uvloop.run(_Command(options, progress).run()))
    except asyncio.CancelledError:
        return 128 + signal.SIGTERM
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
        if task := asyncio.current_task():  # so that it tidies up, as on Ctrl-C
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        if self._options.command == "move":
            await self._move()
            return True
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

    async def _move(self) -> None:
        options, progress = self._options, self._progress
        described = await self._describe(options.store)
        target, name = described.target(), described.plan.common.move_to
        if not await moves.has_moved(described):
            async with connected(described.plan) as source:
                progress.say(f"from {source} to the {target.spec.title} store {quote(name)}")
                source.will_write(source.store.spaces, shared_prefix=options.shared_prefix)
                await source.register()
                source.store.outside_writer = described.outside_writer
                relocation = Relocation(source.store, target, name)
                arrived = await moves.see_through(
                    relocation, source.store, progress.show_move, patience=_BLOCKED_SECONDS
                )
                if not arrived:
                    progress.say("both sides are in step: remove holdCutover to switch")
                    return
                await arrived.close()
                await relocation.seal()
        progress.say(f"Moved: once every app of {quote(target.name)} has, give it the spec of {quote(name)}")

    async def _copy(self) -> None:
        options = self._options
        source = await self._open("from")
        namespace = options.namespace if options.to_namespace is None else options.to_namespace
        to_app_id = options.to_app_id or options.app_id
        target = await self._connect(
            "to", await components.load(options.target, options.to_store, to_app_id, namespace)
        )
        walk = copying.source_walk(source, target, options.prefix, skip_actors=options.skip_actors)
        if walk.actors is Actors.TAKE and not target.plan.common.actor_store:
            self._progress.say("the target will serve actor state only once it has actorStateStore")
        self._warn_if_listing_lags(source)
        extras = Extras.KEEP if options.keep_extra else Extras.REPORT
        copy = copying.Copy(walk, target, self._progress, extras)
        await source.check_keys()
        target.will_write(copy.spaces_written, shared_prefix=options.shared_prefix)
        await copy.run(self._mode(), allow_empty=options.allow_empty)
        await source.check_place()

    async def _export(self) -> None:
        options, described = self._options, await self._describe(self._options.store)
        source = await self._connect("from", described)
        self._warn_if_listing_lags(source)
        if not options.skip_unreadable:
            await source.check_keys()
        walk = Walk(source, options.prefix, Actors.of(source, skip=options.skip_actors))
        wanted = ExportOptions(
            skip_unreadable=options.skip_unreadable,
            allow_empty=options.allow_empty,
            plain_text=options.plain_text,
            of_one_moment=not (options.no_snapshot or options.skip_unreadable),
            outside_writer=described.outside_writer,
        )
        export = Export(walk, self._progress, wanted)
        if options.file:
            await export.to_file(options.file, overwrite=options.overwrite)
        else:
            await export.to_stream(self._stack.enter_context(open_stdout()))

    async def _import(self) -> None:
        options, progress, target = self._options, self._progress, await self._open("to")
        if options.prune and not (target.plan.prefix or options.unprefixed):
            raise TransferError(
                "with keyPrefix none --prune could delete another app's keys: "
                "if they are all this Component's, add --unprefixed"
            )
        with_keys = (await self._describe(options.decrypt_with)).plan if options.decrypt_with else target.plan
        progress.say(f"checking {options.file or 'stdin'}")
        with importing.checked(options.file, with_keys.cipher, options.prefix) as source:
            if not (source.keys or options.allow_empty):
                where = " with that prefix" if options.prefix else ""
                raise TransferError(
                    f"{source.label} has no keys{where}; if that is right, give --allow-empty"
                )
            progress.say(f"it has {counted(source.keys)}")
            walk = importing.prunable(source, target) if options.prune else None
            has_actors = ACTOR_STATE in source.kinds or (walk and walk.actors is Actors.TAKE)
            target.will_write(
                (PLAIN, ACTORS) if has_actors else (PLAIN,), shared_prefix=options.shared_prefix
            )
            target.is_dry_run = options.dry_run
            await importing.import_file(source, target, progress, self._mode())
            if walk and progress.is_clean:
                await importing.prune(source, walk, progress, allow_empty=options.allow_empty)
            elif walk:
                progress.say("nothing was pruned, as some keys differ or failed")

    async def _reencrypt(self) -> None:
        options, progress, endpoint = self._options, self._progress, await self._open("in")
        if options.skip_actors and endpoint.plan.common.actor_store:
            raise TransferError(
                "this Component's actor state would need the old key: leave out --skip-actors"
            )
        self._warn_if_listing_lags(endpoint)
        endpoint.will_write(endpoint.store.spaces, shared_prefix=options.shared_prefix)
        walk = Walk(endpoint, "", Actors.of(endpoint, skip=options.skip_actors), with_own=True)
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
        return await self._connect(role, await self._describe(self._options.store))

    async def _describe(self, name: str | None) -> components.Described:
        options = self._options
        return await components.load(options.manifests, name, options.app_id, options.namespace)

    async def _connect(self, role: str, described: components.Described) -> Endpoint:
        endpoint = await self._stack.enter_async_context(moves.where_the_data_is(described))
        plan = endpoint.plan
        writes = role != "from" and not getattr(self._options, "dry_run", False)
        if writes and (described.plan.common.read_only or plan.common.read_only):
            raise TransferError(f"{endpoint} is read-only, as {BY_ITS_COMPONENT}: nothing was written")
        keys = f"keys under {quote(plan.prefix)}" if plan.prefix else "keys with no prefix"
        self._progress.say(f"{role} {endpoint}, {keys}{', encrypted' * plan.encrypts_writes}")
        return endpoint

    def _warn_if_listing_lags(self, source: Endpoint) -> None:
        if not source.store.scans_strongly:
            self._progress.say(
                f"{source} may not list its newest keys yet: "
                "run this again a while after the app's last write"
            )
