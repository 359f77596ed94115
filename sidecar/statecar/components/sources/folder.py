"""Definitions from folders of manifests, reloaded when a file changes."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from statecar.components.definitions.component import component_type, define, in_scope, is_state_component
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.local_secrets import LocalSecrets
from statecar.components.definitions.manifests import ManifestError, read_file
from statecar.components.definitions.model import Assignment, Definition, Problem, Sink, Snapshot, StoreReport
from statecar.components.definitions.resources import (
    Resource,
    is_manifest_file,
    read_resources,
    with_lock_names_apart,
)
from statecar.components.last_good import at_the_same_place, in_this_environment
from statecar.components.lint.manifest import folder_warnings
from statecar.components.sources.broken_file import with_what_it_may_ask
from statecar.components.sources.folder_memory import FolderMemory
from statecar.text import quote

log = logging.getLogger(__name__)

# Polling sees through symlinks and bind mounts, which file notifications do not.
_POLL_SECONDS = 0.2
_SETTLE_SECONDS = 0.05
_SETTLE_BEFORE_REMOVAL = 0.5

_Contents = dict[Path, bytes | str]
"""Each file's bytes, or why it cannot be read."""


class FolderSource:
    def __init__(self, folders: Sequence[Path], identity: Identity) -> None:
        self._folders = folders
        self._identity = identity
        self._last_good: dict[Path, list[Resource]] = {}
        self._definitions: dict[str, Definition] = {}
        self._secret_files: _Contents = {}
        self._parsed: dict[Path, tuple[bytes | str, list[Resource] | str]] = {}
        self._memory = FolderMemory(folders, identity)
        self._snapshots = 0
        self._warned: set[str] = set()

    async def run(self, sink: Sink) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_files(sink))
            tasks.create_task(self._remember_what_served(sink))

    async def _remember_what_served(self, sink: Sink) -> None:
        reports: list[StoreReport] = []
        while True:
            reports = await sink.reports_changed(reports)
            await asyncio.to_thread(self._memory.served, reports)

    async def _follow_files(self, sink: Sink) -> None:
        """Reads and parses on a thread, so that neither a slow disk nor a large file holds up calls."""
        applied = await asyncio.to_thread(self._read_manifests)
        sink.apply(await asyncio.to_thread(self._snapshot, applied))
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            seen = await asyncio.to_thread(self._look)
            if seen == (applied, self._secret_files):
                continue
            # An editor empties or moves a file before it writes it, so act only on what stays put.
            removes = await asyncio.to_thread(self._drops_a_name, seen[0])
            await asyncio.sleep(_SETTLE_BEFORE_REMOVAL if removes else _SETTLE_SECONDS)
            if seen == await asyncio.to_thread(self._look):
                applied = seen[0]
                sink.apply(await asyncio.to_thread(self._snapshot, applied))

    def _look(self) -> tuple[_Contents, _Contents]:
        return self._read_manifests(), _read_all(self._secret_files)

    def _parse(self, contents: _Contents) -> dict[Path, list[Resource] | str]:
        """Only the files that changed are parsed again."""
        known = self._parsed
        self._parsed = {
            path: known[path]
            if path in known and known[path][0] == content
            else (content, _parse(path, content))
            for path, content in contents.items()
        }
        return {path: found for path, (_, found) in self._parsed.items()}

    def _read_manifests(self) -> _Contents:
        contents: _Contents = {}
        for folder in self._folders:
            try:
                contents |= _read_all(sorted(filter(is_manifest_file, folder.iterdir())))
            except OSError as error:  # a folder that is being swapped has not deleted its Components
                contents |= {path: str(error) for path in self._last_good if path.parent == folder}
        return contents

    def _drops_a_name(self, contents: _Contents) -> bool:
        before = {(resource.kind, resource.name) for found in self._last_good.values() for resource in found}
        after = {
            (resource.kind, resource.name)
            for found in self._parse(contents).values()
            if isinstance(found, list)
            for resource in found
        }
        return not before <= after

    def _snapshot(self, contents: _Contents) -> Snapshot:
        self._last_good = {path: self._last_good.get(path, []) for path in contents}
        broken: dict[Path, str] = {}
        for path, found in self._parse(contents).items():
            if isinstance(found, list):
                self._last_good[path] = found
            else:
                broken[path] = found
                log.error("%s", found)
        resources = [
            resource for found in self._last_good.values() for resource in found if self._applies(resource)
        ]
        components = with_lock_names_apart([each for each in resources if each.kind == "Component"])
        self._secret_files = {}
        self._snapshots += 1
        stores = secret_stores(components)
        secrets = LocalSecrets(stores, self._read_secret_file)
        self._warn_once(resources, secrets)
        named: defaultdict[str, list[Resource]] = defaultdict(list)
        for resource in components:
            if is_state_component(resource.manifest):
                named[resource.name].append(resource)
        definitions = {name: self._define(found, secrets, broken) for name, found in named.items()}
        for name, definition in definitions.items():
            self._memory.offer(definition, named[name][0], stores)
        self._definitions = self._lost_to(broken) | definitions
        if (
            contents or self._snapshots > 1
        ):  # at the start, an empty folder may be a volume that is yet to fill
            self._memory.keep_only(self._definitions)
        resiliencies = sorted((r for r in resources if r.kind == "Resiliency"), key=lambda r: r.name)
        return Snapshot(
            [
                Assignment(
                    each,
                    self._last_served(each.name, stores),
                    held=self._memory.holds(each),
                    fetched_place=self._memory.fetched_place(each.name),
                )
                for each in self._definitions.values()
            ],
            [resource.manifest.get("spec") or {} for resource in resiliencies],
        )

    def _warn_once(self, resources: list[Resource], secrets: LocalSecrets) -> None:
        warnings = {
            f"{each.where}: {each.kind} {quote(each.name)}: {message}"
            for each in resources
            for message in folder_warnings(each.manifest, secrets)
        }
        for warning in sorted(warnings - self._warned):
            log.warning("%s", warning)
        self._warned = warnings

    def _define(self, found: list[Resource], secrets: LocalSecrets, broken: dict[Path, str]) -> Definition:
        manifest = found[0].manifest
        definition = define(manifest, secrets, generation=0, revision=0)
        paths = [resource.path for resource in found]
        if len(found) > 1:
            places = " and ".join(resource.where for resource in found)
            problem = Problem("DuplicateName", f"it is defined at {places}: remove or rename one")
            definition = self._failing(definition, manifest, problem, paths)
        elif paths[0] in broken:
            definition = self._failing(
                definition, manifest, Problem("InvalidManifest", broken[paths[0]]), paths
            )
        return self._numbered(definition)

    def _lost_to(self, broken: dict[Path, str]) -> dict[str, Definition]:
        """The stores that last served from a file that has not parsed since this sidecar started."""
        paths = {str(path.absolute()): path for path in broken}
        return {
            name: self._numbered(
                self._failing(
                    Definition(name=name, type=component_type(spec.manifest)),
                    spec.manifest,
                    Problem("InvalidManifest", broken[path]),
                    [path],
                )
            )
            for name, spec in self._memory.specs().items()
            if (path := paths.get(spec.file)) and not self._last_good[path]
        }

    def _failing(
        self, definition: Definition, manifest: Mapping[str, Any], problem: Problem, paths: list[Path]
    ) -> Definition:
        files, absolute = [self._parsed[path][0] for path in paths], {str(path.absolute()) for path in paths}
        names = {resource.name for path in paths for resource in self._last_good[path]}
        names |= {name for name, spec in self._memory.specs().items() if spec.file in absolute}
        definition = with_what_it_may_ask(definition, manifest, files, names)
        return msgspec.structs.replace(definition, problem=problem)

    def _numbered(self, definition: Definition) -> Definition:
        previous = self._definitions.get(definition.name)
        if previous and previous.opens_the_same_store(definition):
            return previous
        generation = previous.generation + 1 if previous else 1
        return msgspec.structs.replace(definition, generation=generation, revision=self._revision(generation))

    def _last_served(self, name: str, stores: dict[str, dict[str, object]]) -> Definition | None:
        """With its secrets as they are now, so that it follows a rotated password."""
        if not (spec := self._memory.specs().get(name)):
            return None
        secrets = LocalSecrets(spec.secret_stores | stores, self._read_secret_file)
        revision = self._revision(spec.generation)
        definition = define(spec.manifest, secrets, generation=spec.generation, revision=revision)
        problem = at_the_same_place(in_this_environment(definition), spec.place).problem
        return msgspec.structs.replace(definition, problem=problem)

    def _revision(self, generation: int) -> int:
        """A newer spec outranks an older one, whenever their secrets were read."""
        return generation << 32 | self._snapshots

    def _applies(self, resource: Resource) -> bool:
        own = self._identity.namespace
        elsewhere = own and resource.namespace and own != resource.namespace
        return not elsewhere and in_scope(resource.manifest, self._identity.app_id)

    def _read_secret_file(self, path: Path) -> bytes:
        self._secret_files |= _read_all([path])
        if isinstance(content := self._secret_files[path], str):
            raise OSError(content)
        return content


def secret_stores(components: Iterable[Resource]) -> dict[str, dict[str, object]]:
    return {
        resource.name: resource.manifest
        for resource in components
        if component_type(resource.manifest).lower().startswith("secretstores.")
    }


def _read_all(paths: Iterable[Path]) -> _Contents:
    contents: _Contents = {}
    for path in paths:
        try:
            contents[path] = read_file(path)
        except OSError as error:
            contents[path] = error.strerror or str(error)
    return contents


def _parse(path: Path, content: bytes | str) -> list[Resource] | str:
    """The file's resources, or what is wrong with it."""
    if isinstance(content, str):
        return f"{path}: {content}"
    try:
        return read_resources(path, content)
    except ManifestError as error:
        return f"{path}:{error.line}: {error}"
