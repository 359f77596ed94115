"""The Configuration that `--config` names."""

import os
from pathlib import Path
from typing import Any

from statecar.components.definitions.field_names import fold_head
from statecar.components.definitions.manifests import ManifestError, read_documents, read_file
from statecar.errors import Misconfigured


def read_configuration_spec(path: Path) -> Any:
    """Raises `Misconfigured`. As in daprd, `$NAME` and `${NAME}` stand for environment variables."""
    try:
        documents = read_documents(os.path.expandvars(read_file(path)))
        for document in documents:
            fold_head(document)
        found = [document for document in documents if document.get("kind") == "Configuration"]
        if len(found) != 1:
            raise Misconfigured(f"it must hold one manifest of the kind Configuration, and has {len(found)}")
        for name in found[0].keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
            raise Misconfigured(f"move {name[:64]!r} under spec")
        return found[0].get("spec") or {}
    except (OSError, ManifestError, Misconfigured) as error:
        raise Misconfigured(f"cannot read --config {path}: {error}") from None
