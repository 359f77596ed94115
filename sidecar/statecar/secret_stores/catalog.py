"""The types of secret store. Their settings and clients are imported only on use."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from statecar import text
from statecar.stores._shared.cloud_settings import AWS_INERT_FIELDS, GOOGLE_INERT_FIELDS
from statecar.stores.settings import setting


def _interval(written: str) -> float:
    if (seconds := text.duration(written)) < 0.1:
        raise ValueError("must be at least 100ms")
    return seconds


@dataclass(frozen=True, kw_only=True)
class RefreshSettings:
    interval: float = setting("refreshInterval", default=60.0, parse=_interval)


@dataclass(frozen=True)
class SecretStoreSpec:
    settings: str
    connect: str
    """The `module:function` of a `statecar.secret_stores.reader.Connect`."""
    extra: str
    inert_fields: tuple[str, ...] = ()

    def load_settings(self) -> type[Any]:
        kind: type[Any] = pkgutil.resolve_name(self.settings)
        return kind


_HERE = "statecar.secret_stores"
REMOTE_TYPES = {
    "secretstores.hashicorp.vault": SecretStoreSpec(
        f"{_HERE}.settings:VaultSettings", f"{_HERE}.vault:connect", "vault"
    ),
    "secretstores.aws.secretmanager": SecretStoreSpec(
        f"{_HERE}.settings:SecretsManagerSettings",
        f"{_HERE}.aws:connect_secrets_manager",
        "aws",
        AWS_INERT_FIELDS,
    ),
    "secretstores.aws.parameterstore": SecretStoreSpec(
        f"{_HERE}.settings:ParameterStoreSettings",
        f"{_HERE}.aws:connect_parameter_store",
        "aws",
        AWS_INERT_FIELDS,
    ),
    "secretstores.azure.keyvault": SecretStoreSpec(
        f"{_HERE}.settings:KeyVaultSettings", f"{_HERE}.azure:connect", "azure"
    ),
    "secretstores.gcp.secretmanager": SecretStoreSpec(
        "statecar.stores._shared.cloud_settings:GoogleSettings",
        f"{_HERE}.gcp:connect",
        "gcp",
        GOOGLE_INERT_FIELDS,
    ),
}
