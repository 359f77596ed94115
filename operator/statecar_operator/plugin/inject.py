"""`kubectl statecar inject`: what the webhook would do to the pods of some manifests, with no cluster."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from statecar_operator.config import Config
from statecar_operator.injection.annotations import BadPod
from statecar_operator.injection.pod import inject, opted_in
from statecar_operator.names import Manifest

MAX_BYTES = 16 << 20
MAX_NODES = 2_000_000
CA_PLACEHOLDER = "(the webhook fills this in)"

_TEMPLATE_AT = {
    "Pod": (),
    "PodTemplate": ("template",),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}


class BadInput(Exception):
    pass


class _Named(msgspec.Struct):
    name: str


class _Mount(msgspec.Struct, rename="camel"):
    mount_path: str


class _Container(_Named, rename="camel"):
    args: list[str] | None = None
    env: list[_Named] | None = None
    ports: list[dict[str, str | int]] | None = None
    volume_mounts: list[_Mount] | None = None


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    image_pull_secrets: list[dict[str, str]] | None = None
    security_context: dict[str, Any] | None = None
    os: dict[str, str] | None = None


class _Metadata(msgspec.Struct):
    name: str = ""
    labels: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None


class _Pod(msgspec.Struct):
    """As much of a pod as injection reads. The API server checks this before it calls a webhook."""

    spec: _Spec
    metadata: _Metadata | None = None


class _Loader(yaml.SafeLoader):
    """Like kubectl, leaves dates, `=` and times such as 12:30 as text."""

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        text = tag.endswith((":timestamp", ":value")) or (tag.endswith((":int", ":float")) and ":" in value)
        return self.DEFAULT_SCALAR_TAG if text else tag


class _Dumper(yaml.SafeDumper):
    pass


# Text that PyYAML would leave bare, and kubectl would then read as a boolean or a number.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"(?:[yYnN]|[-+]?[0-9][0-9_.]*(?:[eE][-+]?[0-9]+)?|0o[0-7]+)$"),
    None,
)


def preview(source: bytes, config: Config) -> tuple[list[Manifest], list[str]]:
    """The manifests with their sidecars, and notes for the user. Raises `BadInput`."""
    manifests = _read(source)
    notes = []
    for manifest in _flatten(manifests):
        metadata = manifest.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        title = f"{manifest['kind']} {name or '(no name)'}"
        try:
            notes += [f"{title}: {note}" for note in _inject_into(manifest, config)]
        except (BadPod, msgspec.ValidationError) as error:
            raise BadInput(f"{title}: {error}") from None
    return manifests, notes


def as_yaml(manifests: list[Manifest]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def _read(source: bytes) -> list[Manifest]:
    if len(source) > MAX_BYTES:
        raise BadInput(f"the input is over the limit of {MAX_BYTES >> 20} MiB")
    budget = iter(range(MAX_NODES))

    def unshared(node: Any) -> Any:
        """An alias becomes a copy, so that an edit lands in one place."""
        if next(budget, None) is None:
            raise BadInput(f"the input expands to more than {MAX_NODES} values")
        if isinstance(node, dict):
            return {key: unshared(value) for key, value in node.items()}
        return [unshared(item) for item in node] if isinstance(node, list) else node

    try:
        documents = [
            unshared(document) for document in yaml.load_all(source, _Loader) if document is not None
        ]
    except yaml.MarkedYAMLError as error:
        # PyYAML's own text quotes the line, which may be a Secret's.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"not valid YAML at line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise BadInput("not valid YAML: save it as UTF-8 text, with no control characters") from None
    except (KeyError, ValueError):
        raise BadInput("not valid YAML: a value does not fit its !! tag") from None
    except RecursionError:
        raise BadInput("the input is nested too deeply") from None
    if not documents:
        raise BadInput("the input holds no manifests")
    return documents


def _flatten(documents: list[Any]) -> Iterator[Manifest]:
    for number, document in enumerate(documents, 1):
        if not isinstance(document, dict) or not isinstance(document.get("kind"), str):
            raise BadInput(f"document {number} is not a Kubernetes manifest: it has no kind")
        if isinstance(document.get("items"), list):
            yield from _flatten(document["items"])
        else:
            yield document


def _inject_into(manifest: Manifest, config: Config) -> list[str]:
    template: Any = manifest
    for field in _TEMPLATE_AT.get(manifest["kind"], ("spec", "template")):
        template = template.get(field) if isinstance(template, dict) else None
    spec = template.get("spec") if isinstance(template, dict) else None
    if not isinstance(spec, dict) or "containers" not in spec:
        return []
    metadata = msgspec.convert(template, _Pod).metadata or _Metadata()
    for name, value in (metadata.annotations or {}).items():
        if not isinstance(value, str):
            raise BadPod(f"put the value of the annotation {name} in quotes: Kubernetes takes only text")

    # Controllers name their pods themselves; only a StatefulSet does so before admission.
    name = metadata.name if template is manifest else ""
    if manifest["kind"] == "StatefulSet":
        name = f"{msgspec.convert(manifest.get('metadata'), _Named).name}-0"
    pod = {"metadata": (template.get("metadata") or {}) | {"name": name}, "spec": spec}
    if not opted_in(pod, beside_dapr=config.beside_dapr):
        return ['left alone: add statecar.io/enabled: "true" to the annotations of the pod template']
    injected, warnings = inject(pod, config, CA_PLACEHOLDER)
    if (
        manifest["kind"] == "StatefulSet"
        and injected["metadata"].get("labels", {}).get("dapr.io/app-id") == name
    ):
        raise BadPod(
            "each pod would get its own name as app id, which a template cannot show: add statecar.io/app-id"
        )
    template["spec"] = injected["spec"]
    if labels := injected["metadata"].get("labels"):
        template["metadata"]["labels"] = labels
    return warnings
