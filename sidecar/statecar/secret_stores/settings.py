"""Each secret store's settings, under Dapr's names. Imports no client."""

import re
from dataclasses import dataclass

from statecar import text
from statecar.errors import Misconfigured
from statecar.stores._shared.cloud_settings import (
    AwsSettings,
    AzureCloud,
    EntraSettings,
    http_url,
)
from statecar.stores._shared.tls import check_pems
from statecar.stores.settings import parse_settings, setting

_KEY_VAULT_DOMAINS = {
    "vault.azure.net": "AzurePublicCloud",
    "vault.azure.cn": "AzureChinaCloud",
    "vault.usgovcloudapi.net": "AzureUSGovernmentCloud",
}
_KEY_VAULT_NAME = re.compile(
    rf"(?:https://)?([a-z0-9-]+)(?:\.({'|'.join(map(re.escape, _KEY_VAULT_DOMAINS))}))?/?"
)


def _vault_token(written: str) -> str:
    if not re.fullmatch(r"[!-~]+", written.strip()):
        raise ValueError("must be the token alone")
    return written.strip()


def _is_text(written: str) -> bool:
    if written.strip().lower() not in ("map", "text"):
        raise ValueError("must be map or text")
    return written.strip().lower() == "text"


@dataclass(frozen=True, kw_only=True)
class VaultSettings:
    address: str = setting("vaultAddr", default="https://127.0.0.1:8200", parse=http_url)
    token: str = setting("vaultToken", default="", parse=_vault_token, secret=True)
    token_file: str = setting("vaultTokenMountPath", default="")
    engine: str = setting("enginePath", default="secret")
    prefix: str = setting("vaultKVPrefix", default="dapr")
    uses_prefix: bool = setting("vaultKVUsePrefix", default=True, parse=text.boolean)
    as_text: bool = setting("vaultValueType", default=False, parse=_is_text)
    ca_pem: str = setting("caPem", default="")
    ca_folder: str = setting("caPath", default="")
    ca_file: str = setting("caCert", default="")
    skip_verify: bool = setting("skipVerify", default=False, parse=text.boolean)
    server_name: str = setting("tlsServerName", default="")

    def __post_init__(self) -> None:
        if bool(self.token) == bool(self.token_file):
            raise Misconfigured("give one of vaultToken and vaultTokenMountPath", "MissingField")
        check_pems(self.ca_pem, ca_field="caPem")


@dataclass(frozen=True, kw_only=True)
class SecretsManagerSettings(AwsSettings):
    has_keys: bool = setting("multipleKeyValuesPerSecret", default=False, parse=text.boolean)


@dataclass(frozen=True, kw_only=True)
class ParameterStoreSettings(AwsSettings):
    prefix: str = setting("prefix", default="")


def _key_vault_name(written: str) -> tuple[str, str | None]:
    if not (parts := _KEY_VAULT_NAME.fullmatch(written.strip().lower())):
        raise ValueError("must be a vault's name, or its address in Azure")
    return parts[1], parts[2]


@dataclass(frozen=True, kw_only=True)
class KeyVaultSettings(EntraSettings):
    name_and_domain: tuple[str, str | None] = setting("vaultName", parse=_key_vault_name)
    endpoint: str = setting("endpoint", default="", parse=http_url)

    def __post_init__(self) -> None:
        if domain := self.name_and_domain[1]:  # as in Dapr, an address decides the cloud
            object.__setattr__(self, "cloud", _cloud_of(domain))
        if not self.usable_methods:
            raise Misconfigured("set up one of the methods in azureAuthMethods")
        self.check_sign_in()

    @property
    def url(self) -> str:
        domain = next(each for each in _KEY_VAULT_DOMAINS if _cloud_of(each) == self.cloud)
        return self.endpoint or f"https://{self.name_and_domain[0]}.{domain}"


def _cloud_of(domain: str) -> AzureCloud:
    return parse_settings(EntraSettings, {"azureenvironment": _KEY_VAULT_DOMAINS[domain]}).cloud
