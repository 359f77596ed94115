"""`kubectl statecar inject`: what the webhook would do to the pods of some manifests, with no cluster."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from statecar_operator.config import Config
from statecar_operator.injection.annotations import DAPRS, OURS, BadPod
from statecar_operator.injection.containers import daprd_in
from statecar_operator.injection.pod import inject, injected_app_id, is_behind_dapr, opted_in
from statecar_operator.names import Manifest

MAX_BYTES = 16 << 20
MAX_NODES = 2_000_000
CA_PLACEHOLDER = "(the webhook fills this in)"

_KNATIVE_METRICS_PORT = 9090


class BadInput(Exception):
    pass


class _Named(msgspec.Struct):
    name: str


class _Mount(msgspec.Struct, rename="camel"):
    name: str
    mount_path: str


class _Container(msgspec.Struct, rename="camel"):
    name: str | None = None
    args: list[str] | None = None
    env: list[_Named] | None = None
    ports: list[dict[str, str | int | None]] | None = None
    volume_mounts: list[_Mount] | None = None


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    image_pull_secrets: list[dict[str, str | None]] | None = None
    security_context: dict[str, Any] | None = None
    os: dict[str, str] | None = None


class _Metadata(msgspec.Struct):
    name: str | None = None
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
            for template in list(_templates(manifest)):
                notes += [f"{title}: {note}" for note in _inject_into(template, manifest, config)]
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


def _templates(node: Any) -> Iterator[Manifest]:
    """Pods and pod templates at any depth, as each kind of workload keeps them in a place of its own."""
    spec = node.get("spec") if isinstance(node, dict) else None
    # The `containers` of a schema or a policy are no pod's, but those have a mapping there.
    if isinstance(spec, dict) and not isinstance(spec.get("containers", {}), dict):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _templates(child)


def _inject_into(template: Manifest, workload: Manifest, config: Config) -> list[str]:
    metadata = msgspec.convert(template, _Pod).metadata or _Metadata()
    annotations = {
        str(name): "" if value is None else value for name, value in (metadata.annotations or {}).items()
    }
    for name, value in annotations.items():
        if not isinstance(value, str):
            raise BadPod(f"put the value of the annotation {name} in quotes: Kubernetes takes only text")
    owner = msgspec.convert(workload.get("metadata") or {}, _Metadata)
    notes = [
        f"the annotation {name} has no effect here: move it to the pod template"
        for name in owner.annotations or ()
        if name.startswith((OURS, DAPRS)) and name not in annotations
    ]

    # Controllers name their pods themselves; only a StatefulSet does so before admission.
    is_stateful = workload["kind"] == "StatefulSet"
    name = f"{owner.name}-0" if is_stateful else (workload["kind"] == "Pod" and metadata.name) or ""
    pod = {
        "metadata": {"name": name, "labels": metadata.labels, "annotations": annotations},
        "spec": template["spec"],
    }
    injected, warnings = inject(pod, config, CA_PLACEHOLDER)
    if not opted_in(pod, beside_dapr=config.beside_dapr):
        return [*notes, 'left alone: add statecar.io/enabled: "true" to the annotations of the pod template']
    if is_stateful and injected_app_id(injected) == name:
        raise BadPod(
            "each pod would get its own name as app id, which a template cannot show: add statecar.io/app-id"
        )
    if is_behind_dapr(injected) and not daprd_in(injected["spec"]):
        notes.append("daprd is not shown: Dapr's injector adds it, and the webhook then gives it the socket")
    template["spec"] = injected["spec"]
    if labels := injected["metadata"]["labels"]:
        template["metadata"]["labels"] = labels
    return [*notes, *warnings, *_knative_clash(workload, injected)]


def _knative_clash(workload: Manifest, pod: Manifest) -> list[str]:
    """The webhook sees this in the pod, but a template does not have Knative's own container yet."""
    if not str(workload.get("apiVersion")).startswith("serving.knative.dev/"):
        return []
    return [
        f"Knative's queue-proxy listens on port {_KNATIVE_METRICS_PORT} too: set statecar.io/metrics-port"
        for container in pod["spec"].get("initContainers") or ()
        if f"--metrics-port={_KNATIVE_METRICS_PORT}" in (container.get("args") or ())
    ]
