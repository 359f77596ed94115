"""`statecar validate`: what will not work in some manifests, and which way in they allow."""

import argparse
import contextlib
import dataclasses
import io
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from statecar.components.definitions.component import is_for_statecar
from statecar.components.definitions.field_names import fold_head
from statecar.components.definitions.manifests import Located, ManifestError, read_documents, read_file
from statecar.components.definitions.resources import Resource, is_manifest_file, read_resources
from statecar.components.lint.folder import Destination, check_together
from statecar.components.lint.manifest import Severity
from statecar.components.lint.way_in import DAPRS_OTHER_KINDS, UNSEEN, Remark, WayIn, way_in
from statecar.text import quote

_STDIN = Path("-")


@dataclasses.dataclass(frozen=True, order=True)
class _Line:
    file: str
    line: int
    severity: Severity
    message: str


def add_arguments(_name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a file, a folder, or - for stdin")
    add("--output", "-o", choices=("text", "json"), default="text")
    add("--strict", action="store_true", help="fail on warnings too")
    add(
        "--mode",
        choices=("standalone", "kubernetes"),
        type=str.lower,
        help="judge as `run` would with these folders, or as a cluster would (default: by each Component)",
    )
    add(
        "--beside-dapr",
        action="store_true",
        help="daprd reads these too; state.statecar implies it",
    )


def execute(options: argparse.Namespace) -> int:
    lines: list[_Line] = []
    resources: list[Resource] = []
    daprs: list[Resource] = []
    as_run = options.mode == "standalone"
    for path in dict.fromkeys(file for given in options.paths for file in _files(given, deep=not as_run)):
        try:
            content = read_file(Path("/dev/stdin") if path == _STDIN else path)
            resources += read_resources(path, content)
            daprs += _only_daprs(path, content)
        except ManifestError as error:
            lines.append(_Line(str(path), error.line, "error", str(error)))
        except OSError as error:
            lines.append(_Line(str(path), 1, "error", error.strerror or str(error)))
    if not resources and not lines:
        lines.append(_Line(str(options.paths[0]), 1, "error", "found no Component or Resiliency"))
    way = way_in(sorted([*resources, *daprs], key=lambda each: (each.path, each.manifest.line)))
    # A file that was not read may hold what needs daprd.
    is_known = bool(way.reasons) or not lines
    lines = sorted([*lines, *_check(resources, options)])
    findings = [line for line in lines if line.severity != "note"]
    failed = any(finding.severity == "error" or options.strict for finding in findings)
    if options.output == "json":
        report = {
            "valid": not failed,
            "checked": len(resources),
            "findings": [dataclasses.asdict(finding) for finding in findings],
            "notes": [dataclasses.asdict(line) for line in lines if line.severity == "note"],
            "wayIn": _way_as_json(way) if is_known else None,
        }
        print(json.dumps(report, indent=2))
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # messages quote manifests, in any locale
        shown = "".join(f"{line.file}:{line.line}: {line.severity}: {line.message}\n" for line in lines)
        shown += "".join(f"{line}\n" for line in (_way_as_text(way) if is_known else ()))
        print(f"{shown}{len(resources)} checked, {len(findings)} found")
    return int(failed)


def _only_daprs(path: Path, content: bytes) -> Iterator[Resource]:
    for manifest in read_documents(content):
        fold_head(manifest)
        is_daprs = str(manifest.get("apiVersion")).lower().startswith("dapr.io/")
        if is_daprs and str(manifest.get("kind")).lower() in DAPRS_OTHER_KINDS:
            yield Resource(path, manifest)


def _way_as_text(way: WayIn) -> Iterator[str]:
    def listed(remarks: list[Remark]) -> list[str]:
        return [f"  {each.resource.where}: {_about(each.resource, each.message)}" for each in remarks]

    if way.way == "alone":
        yield f"Way in: Statecar alone, unless an app uses what manifests do not show: {UNSEEN}."
        yield from listed(way.hints)
        yield "Edit: replace dapr.io/enabled with statecar.io/enabled, or daprd with statecar run."
        return
    yield "Way in: behind daprd, because of"
    yield from listed(way.reasons)
    if way.apps_alone:
        yield f"These apps can run alone, unless they use {UNSEEN}: {', '.join(way.apps_alone)}"
    yield (
        'Edit: add statecar.io/enabled: "true" beside dapr.io/enabled, or start statecar run --behind-dapr '
        f"before daprd.{' Then, once every app in its scope has Statecar:' if way.edits else ''}"
    )
    yield from listed(way.edits)


def _way_as_json(way: WayIn) -> dict[str, object]:
    def listed(remarks: list[Remark]) -> list[dict[str, object]]:
        return [
            {
                "file": str(each.resource.path),
                "line": each.resource.manifest.line,
                "message": _about(each.resource, each.message),
            }
            for each in remarks
        ]

    return {
        "way": way.way,
        "reasons": listed(way.reasons),
        "appsAlone": way.apps_alone,
        "edits": listed(way.edits),
        "hints": listed(way.hints),
    }


def _about(resource: Resource, message: str) -> str:
    return f"{resource.kind} {quote(resource.name)}: {message}"


def _files(path: Path, *, deep: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in filter(is_manifest_file, path.glob("**/*" if deep else "*"))
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )


def _check(resources: list[Resource], options: argparse.Namespace) -> Iterator[_Line]:
    # Standalone mode checks all folders together, as `run` loads them.
    # Otherwise each is checked alone, as sibling folders are often different environments.
    groups: defaultdict[Path | None, list[Resource]] = defaultdict(list)
    for resource in resources:
        groups[None if options.mode == "standalone" else resource.path.parent].append(resource)
    given = {path for path in options.paths if path.is_dir()}
    shared = [each for each in resources if each.path.parent in given]
    for group in groups.values():
        beside_dapr = options.beside_dapr or any(is_for_statecar(each.manifest) for each in group)
        destination = Destination(mode=options.mode, beside_dapr=beside_dapr)
        nearby = [*shared, *_unlisted_neighbours({each.path for each in group})]
        for resource, finding in check_together(group, nearby, destination):
            part = finding.part if isinstance(finding.part, Located) else resource.manifest
            yield _Line(str(resource.path), part.line, finding.severity, _about(resource, finding.message))


def _unlisted_neighbours(listed: set[Path]) -> Iterator[Resource]:
    """Reads the files beside the named ones, which may hold their secret store, as in a commit hook."""
    for folder in sorted({path.parent for path in listed if path != _STDIN}):
        for path in _files(folder, deep=False):
            with contextlib.suppress(ManifestError, OSError):
                if path not in listed and path.is_file():
                    yield from read_resources(path, read_file(path))
