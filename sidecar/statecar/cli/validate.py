"""`statecar validate`: what would stop a manifest from loading, found without connecting to anything."""

import argparse
import contextlib
import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from statecar.definitions.component import define, is_state_component
from statecar.definitions.manifests import Located, ManifestError, read_file
from statecar.definitions.model import Definition
from statecar.definitions.resources import Resource, is_manifest_file, read_resources
from statecar.errors import Misconfigured
from statecar.identity import Identity
from statecar.resiliency.policies import Policies
from statecar.state.plan import claims_actor_store, make_plan, unknown_names
from statecar.stores import catalog
from statecar.text import quote

# It has the form of an encryption key, the one secret whose form is the same for every store.
_STAND_IN = "0" * 32
_ANYONE = Identity("app", "namespace", "pod")


@dataclasses.dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int
    severity: Literal["error", "warning"]
    message: str


class _AbsentSecrets:
    """A pipeline has no secrets, and needs none."""

    def secret(self, store: str, name: str, key: str) -> str:
        return _STAND_IN

    def environment(self, name: str) -> str:
        return _STAND_IN


def add_arguments(_name: str, parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a file, a folder, or - for stdin"
    )
    parser.add_argument("--output", "-o", choices=("text", "json"), default="text")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def execute(options: argparse.Namespace) -> int:
    findings: list[Finding] = []
    resources: list[Resource] = []
    for path in dict.fromkeys(file for given in options.paths for file in _files(given)):
        try:
            resources += read_resources(path, read_file(Path("/dev/stdin") if str(path) == "-" else path))
        except ManifestError as error:
            findings.append(Finding(str(path), error.line, "error", str(error)))
        except OSError as error:
            findings.append(Finding(str(path), 1, "error", error.strerror or str(error)))
    if not resources and not findings:
        findings.append(Finding(str(options.paths[0]), 1, "error", "found no Component or Resiliency"))
    findings = sorted([*findings, *_check(resources)])
    failed = any(finding.severity == "error" or options.strict for finding in findings)
    if options.output == "json":
        report = {
            "valid": not failed,
            "checked": len(resources),
            "findings": list(map(dataclasses.asdict, findings)),
        }
        print(json.dumps(report, indent=2))
    else:
        for finding in findings:
            print(f"{finding.file}:{finding.line}: {finding.severity}: {finding.message}")
        print(f"{len(resources)} checked, {len(findings)} found")
    return int(failed)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in filter(is_manifest_file, path.rglob("*"))
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )


def _check(resources: Iterable[Resource]) -> Iterator[Finding]:
    # Who holds each name, and the role of actor store. Sibling folders are often different environments.
    holders: defaultdict[tuple[Path, str, str], dict[str | None, Resource]] = defaultdict(dict)
    for resource in resources:
        if resource.kind == "Resiliency":
            yield from _check_resiliency(resource)
        elif is_state_component(resource.manifest):
            definition = define(resource.manifest, _AbsentSecrets(), generation=0, revision=0)
            yield from _check_component(resource, definition)
            place = (resource.path.parent, resource.namespace)
            if other := _claim(holders[*place, resource.name], resource):
                yield _at(resource, "error", f"the name is also used at {other.where}")
            elif claims_actor_store(definition) and (other := _claim(holders[*place, ""], resource)):
                yield _at(resource, "error", f"actorStateStore is also set at {other.where}")


def _claim(holders: dict[str | None, Resource], resource: Resource) -> Resource | None:
    """Returns an earlier holder that some app also sees. `holders` is by app id, with None for all apps."""
    scopes = resource.manifest.get("scopes")
    rival = next((holders[app] for app in ((None, *scopes) if scopes else holders) if app in holders), None)
    for app in scopes or [None]:
        holders.setdefault(app, resource)
    return rival


def _check_resiliency(resource: Resource) -> Iterator[Finding]:
    try:
        policies = Policies([resource.manifest.get("spec") or {}])
    except Misconfigured as error:
        yield _at(resource, "error", str(error))
    else:
        yield from (_at(resource, "warning", f"{message} here") for message in policies.undefined_names())


def _check_component(resource: Resource, definition: Definition) -> Iterator[Finding]:
    spec = resource.manifest.get("spec")
    written = spec.get("metadata") if isinstance(spec, dict) else None
    items = (
        {str(item.get("name")): item for item in written if isinstance(item, Located)}
        if isinstance(written, list)
        else {}
    )
    try:
        make_plan(definition, _ANYONE)
    except Misconfigured as error:
        named = next((name for name in items if f"metadata {name} ".lower() in str(error).lower()), "")
        # What a secret holds is not known here, so a complaint about its form is about the stand-in.
        if named.lower() not in definition.secret_names or error.cause != "InvalidMetadata":
            yield _at(resource, "error", str(error), items.get(named, spec))
    with contextlib.suppress(Misconfigured):
        for name, nearest in unknown_names(catalog.find(definition.type, definition.version), items).items():
            advice = f"; did you mean {nearest}?" if nearest else ""
            yield _at(resource, "warning", f"metadata {quote(name)} is unknown{advice}", items[name])


def _at(resource: Resource, severity: Literal["error", "warning"], message: str, part: Any = None) -> Finding:
    line = part.line if isinstance(part, Located) else resource.manifest.line
    return Finding(str(resource.path), line, severity, f"{resource.kind} {quote(resource.name)}: {message}")
