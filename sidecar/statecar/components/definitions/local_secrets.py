"""Secrets outside a cluster. A JSON file and the environment are read here; the rest is left to fetch."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from statecar import text
from statecar.components.definitions.component import component_type, define
from statecar.components.definitions.environment import NotOnThisMachine, is_reserved, with_environment
from statecar.components.definitions.manifests import MAX_FILE_BYTES
from statecar.components.definitions.model import SecretSource
from statecar.components.definitions.secret_source import KUBERNETES_TYPE, define_secret_source
from statecar.errors import Misconfigured
from statecar.secret_stores.catalog import REMOTE_TYPES
from statecar.stores.settings import parse_settings, setting
from statecar.text import quote

_FILE, _ENVIRONMENT = LOCAL_TYPES = "secretstores.local.file", "secretstores.local.env"


@dataclass(frozen=True, kw_only=True)
class _FileSettings:
    path: str = setting("secretsFile")
    separator: str = setting("nestedSeparator", default=":")
    multi_valued: bool = setting("multiValued", default=False, parse=text.boolean)


class LocalSecrets:
    def __init__(self, stores: Mapping[str, Mapping[str, Any]], read: Callable[[Path], bytes]) -> None:
        """`stores` holds the manifests of secret store Components; `read` lets a folder watch their files."""
        self._stores = stores
        self._read = read

    def environment(self, name: str) -> None:
        return None

    def secret(self, store: str, name: str, key: str) -> str | SecretSource:
        if store not in self._stores:
            raise Misconfigured(
                f"set auth.secretStore to the name of a secret store "
                f"Component{f'; there is none named {quote(store)}' if store else ''}",
                "MissingSecret",
            )
        manifest = self._stores[store]
        if (kind := component_type(manifest).lower()) in REMOTE_TYPES:
            return define_secret_source(manifest, _OwnCredentials(self._stores, self._read))
        if kind not in LOCAL_TYPES:
            raise Misconfigured(
                f"the secret store type {quote(kind)} is not supported"
                f"{' outside a cluster' * (kind == KUBERNETES_TYPE)}: "
                f"use one of {', '.join((*LOCAL_TYPES, *REMOTE_TYPES))}",
                "MissingSecret",
            )
        definition = with_environment(
            define(manifest, LocalSecrets({}, self._read), generation=0, revision=0)
        )
        if definition.problem:
            raise Misconfigured(f"secret store {quote(store)}: {definition.problem.message}", "MissingSecret")
        value, has_keys = None, False
        if kind == _FILE:
            settings = parse_settings(_FileSettings, definition.metadata)
            value, has_keys = self._from_file(settings, name, key), settings.multi_valued
        elif key == name and not is_reserved(variable := definition.metadata.get("prefix", "") + name):
            value = os.environ.get(variable)
            if value is None:
                raise NotOnThisMachine(
                    f"secret store {quote(store)} has no secret {quote(name)}: "
                    f"set the variable {quote(variable)}"
                )
        if value is None:
            wanted = quote(name) if key == name else f"{quote(name)} with the key {quote(key)}"
            if key != name and not has_keys:  # as in a Component that was written for a cluster
                wanted += ": remove the key, or use a secrets file with multiValued"
            raise Misconfigured(f"secret store {quote(store)} has no secret {wanted}", "MissingSecret")
        return value

    def _from_file(self, settings: _FileSettings, name: str, key: str) -> str | None:
        try:
            content = self._read(Path(settings.path).expanduser())
            if len(content) > MAX_FILE_BYTES:
                raise OSError(f"it is over the size limit of {MAX_FILE_BYTES} bytes")
            secrets = json.loads(content, parse_int=str, parse_float=str)
            if settings.multi_valued and isinstance(secrets, dict) and isinstance(secrets.get(name), dict):
                return dict(_flatten(secrets[name], "", settings.separator)).get(key)
            return dict(_flatten(secrets, "", settings.separator)).get(name) if key == name else None
        except (FileNotFoundError, PermissionError) as error:
            raise NotOnThisMachine(
                f"cannot read secretsFile {quote(settings.path)}: {error.strerror}"
            ) from None
        except (OSError, json.JSONDecodeError) as error:
            cause = str(error)
        except (UnicodeError, RecursionError):
            cause = "it is not plain JSON text"
        except (ValueError, RuntimeError):  # a NUL, or ~ before the name of no user
            cause = "it is not a valid path"
        raise Misconfigured(f"cannot read secretsFile {quote(settings.path)}: {cause}", "MissingSecret")


class _OwnCredentials(LocalSecrets):
    def secret(self, store: str, name: str, key: str) -> str | SecretSource:
        if component_type(self._stores.get(store, {})).lower() in REMOTE_TYPES:
            raise Misconfigured(
                f"its own credentials must come from envRef, {_FILE} or {_ENVIRONMENT}", "MissingSecret"
            )
        return super().secret(store, name, key)


def _flatten(value: Any, path: str, separator: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(member, f"{path}{separator}{name}" if path else str(name), separator)
    elif value is not None:
        yield path, value if isinstance(value, str) else json.dumps(value)
