"""The field names of a manifest. As in Dapr they ignore case; unlike in Dapr, a typo is not skipped."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from statecar.components.definitions.manifests import ManifestError, line_of
from statecar.components.definitions.spelling import near_miss
from statecar.text import quote

_Shape = dict[str, Any]
"""Each field, with the shape of its own fields or of its list's items. `*` stands for the user's names."""


class UnknownField(NamedTuple):
    path: str
    parent: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


def _fields(*plain: str, **nested: _Shape) -> _Shape:
    return dict.fromkeys(plain) | nested


_HEAD = _fields("apiVersion", "kind", "scopes", metadata=_fields("name", "namespace"))
_RETRY = _fields("policy", "duration", "maxInterval", "maxRetries", "matching")
_BREAKER = _fields("maxRequests", "interval", "timeout", "trip")
_TARGET = _fields("inbound", outbound=_fields("timeout", "retry", "circuitBreaker"))
_ITEM = _fields("name", "value", "envRef", secretKeyRef=_fields("name", "key"))
_SHAPES = {
    "Configuration": _fields("spec"),
    "Component": _fields(
        spec=_fields("type", "version", "initTimeout", "ignoreErrors", metadata=_ITEM),
        auth=_fields("secretStore"),
    ),
    "Resiliency": _fields(
        spec=_fields(
            policies=_fields("timeouts", retries={"*": _RETRY}, circuitBreakers={"*": _BREAKER}),
            targets=_fields("apps", "actors", components={"*": _TARGET}),
        )
    ),
}


def fold_head(manifest: dict[str, Any]) -> None:
    """Enough to tell the manifest's kind."""
    _fold(manifest, _fields("apiVersion", "kind", spec=_fields("type")), refuse_typos=False)


def fold_all(manifest: dict[str, Any], *, refuse_typos: bool) -> None:
    """Raises `ManifestError`: a skipped `scope` or `secretKeyRefs` would change who reads which data."""
    shape = _HEAD | _SHAPES[manifest["kind"]]
    _fold(manifest, shape, refuse_typos)
    for field in _unknown(manifest, shape, "") if refuse_typos else ():
        if near_miss(field.name, ["scopes"]):
            raise ManifestError(
                f"move {quote(field.path)} to the top level, as scopes", line_of(field.parent)
            )
        if near_miss(field.name, ["readOnly"]):
            raise ManifestError(
                f'write {quote(field.path)} as an item of spec.metadata: {{name: readOnly, value: "true"}}',
                line_of(field.parent),
            )
        if field.name.lower() == "valuefrom":
            raise ManifestError(
                f"{quote(field.path)} is a pod's field: write secretKeyRef or envRef beside the name",
                line_of(field.parent),
            )


def unknown_fields(manifest: Mapping[str, Any]) -> list[UnknownField]:
    """What nothing reads. The top `metadata` and `status` are Kubernetes' own."""
    return list(_unknown(manifest, _HEAD | _fields("metadata", "status") | _SHAPES[manifest["kind"]], ""))


def _unknown(node: Any, shape: _Shape | None, path: str) -> Iterator[UnknownField]:
    if shape and isinstance(node, list):
        for index, item in enumerate(node):
            yield from _unknown(item, shape, f"{path}[{index}]")
    elif shape and isinstance(node, Mapping):
        for name, value in node.items():
            own_path = f"{path}.{name}" if path else name
            if name in shape or "*" in shape:
                yield from _unknown(value, shape.get(name, shape.get("*")), own_path)
            else:
                yield UnknownField(own_path, node)


def _fold(node: Any, shape: _Shape | None, refuse_typos: bool) -> None:
    if shape and isinstance(node, list):
        for item in node:
            _fold(item, shape, refuse_typos)
    elif shape and isinstance(node, dict):
        known = {name.lower(): name for name in shape}
        for written in list(node):
            if name := known.get(written.lower()):
                if name != written and name in node:
                    raise ManifestError(
                        f"{name} appears twice in one mapping, in different case", line_of(node)
                    )
                node[name] = node.pop(written)
                _fold(node[name], shape[name], refuse_typos)
            elif "*" in shape:
                _fold(node[written], shape["*"], refuse_typos)
            elif refuse_typos and (meant := near_miss(written, shape, 0.75)):
                raise ManifestError(f"the field {quote(written)} is unknown: write {meant}", line_of(node))
