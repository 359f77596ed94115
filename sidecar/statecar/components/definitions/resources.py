"""Sorts the manifests of a file into those that Statecar reads."""

import copy
import difflib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from statecar.components.definitions.component import (
    is_lock_component,
    is_secret_store,
    is_state_component,
    lock_store_name,
)
from statecar.components.definitions.field_names import fold_all, fold_head
from statecar.components.definitions.manifests import Located, ManifestError, line_of, read_documents
from statecar.text import quote

API_VERSION = "dapr.io/v1alpha1"
_OUR_KINDS = ("Component", "Resiliency")


@dataclass(frozen=True)
class Resource:
    path: Path
    manifest: Located

    @property
    def kind(self) -> str:
        return str(self.manifest["kind"])

    @property
    def name(self) -> str:
        return str(self._metadata.get("name") or "")

    @property
    def namespace(self) -> str:
        return str(self._metadata.get("namespace") or "")

    @property
    def where(self) -> str:
        return f"{self.path}:{self.manifest.line}"

    @property
    def _metadata(self) -> Located:
        """A Configuration in a file needs none."""
        metadata = self.manifest.get("metadata")
        return metadata if isinstance(metadata, Located) else Located()


def is_manifest_file(path: Path) -> bool:
    # Editors and Kubernetes volumes keep their working files under names that start with a dot.
    return path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".")


def read_resources(path: Path, content: bytes) -> list[Resource]:
    """Raises `ManifestError`, also for what looks like a slip: skipping it would delete a store."""
    return [Resource(path, manifest) for manifest in read_documents(content) if _is_ours(manifest)]


def with_lock_names_apart(resources: Sequence[Resource]) -> list[Resource]:
    """Renames each lock Component that has a state Component's name."""
    stores = [each for each in resources if each.kind == "Component" and is_state_component(each.manifest)]
    taken = {each.name for each in stores if not is_lock_component(each.manifest)}

    def renamed(lock: Resource) -> Resource:
        manifest = copy.deepcopy(lock.manifest)
        manifest["metadata"]["name"] = lock_store_name(lock.name)
        return Resource(lock.path, manifest)

    return [
        renamed(each) if each.name in taken and is_lock_component(each.manifest) else each
        for each in resources
    ]


def read_applied(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a cluster's object, under the rules of a folder. Raises `ManifestError`."""
    settled = copy.deepcopy(dict(manifest))
    fold_head(settled)
    _settle(settled)
    return settled


def _is_ours(manifest: Located) -> bool:
    fold_head(manifest)
    kind, api_version = str(manifest.get("kind") or ""), str(manifest.get("apiVersion") or "")
    if kind == "Configuration":
        return api_version.startswith("dapr.io/") or not api_version
    if kind not in _OUR_KINDS:
        nearest = difflib.get_close_matches(
            _plain(kind).capitalize(), (*_OUR_KINDS, "Configuration"), n=1, cutoff=0.6
        )
        if "dapr" in _plain(api_version).lower() and (nearest or not kind):
            raise ManifestError(
                f"kind {quote(kind)} is unknown: write {(nearest or _OUR_KINDS)[0]}", manifest.line
            )
        if not kind and ("spec" in manifest or "apiVersion" in manifest):
            raise ManifestError("kind is missing", manifest.line)
        return False
    if api_version != API_VERSION:
        if api_version.startswith("kustomize."):
            return False
        raise ManifestError(f"a {kind}'s apiVersion must be {API_VERSION}", manifest.line)
    _settle(manifest)
    metadata = manifest.get("metadata")
    if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str) and metadata["name"]):
        raise ManifestError(f"the {kind} needs a metadata.name", manifest.line)
    return True


def _settle(manifest: dict[str, Any]) -> None:
    # A refusal would take the file's state Components with it, and a lock holds no data to protect.
    holds_state = is_state_component(manifest) and not is_lock_component(manifest)
    fold_all(manifest, refuse_typos=holds_state or is_secret_store(manifest))
    scopes = manifest.get("scopes")
    is_a_list = isinstance(scopes, list) and all(isinstance(scope, str) for scope in scopes)
    if not is_a_list and scopes not in (None, ""):
        raise ManifestError("scopes must be a list of app ids", line_of(manifest))


def _plain(word: str) -> str:
    return unicodedata.normalize("NFKC", word)
