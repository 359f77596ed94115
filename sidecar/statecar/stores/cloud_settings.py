"""Where each cloud is and how to sign in to it, under Dapr's names. Imports no client."""

import contextlib
import re
import urllib.parse
from dataclasses import dataclass

from statecar import text
from statecar.stores.settings import setting


def http_url(written: str) -> str:
    with contextlib.suppress(ValueError):  # its message repeats part of the URL
        url = urllib.parse.urlsplit(written.strip())
        if url.scheme in ("http", "https") and url.hostname:
            return written.strip().rstrip("/")
    raise ValueError("must be a URL that starts with https:// or http://")


def _roles_anywhere(_written: str) -> str:
    raise ValueError("is not supported: give the pod a role through IRSA or EKS Pod Identity")


@dataclass(frozen=True, kw_only=True)
class AwsSettings:
    region: str | None = setting("region", "awsRegion", default=None, locates=True)
    endpoint: str | None = setting("endpoint", default=None, parse=http_url, locates=True)
    access_key: str | None = setting("accessKey", default=None, parse=str.strip, secret=True)
    secret_key: str | None = setting("secretKey", default=None, parse=str.strip, secret=True)
    session_token: str | None = setting("sessionToken", default=None, parse=str.strip, secret=True)
    trust_anchor: str = setting("trustAnchorArn", default="", parse=_roles_anywhere)


@dataclass(frozen=True)
class AzureCloud:
    authority: str | None
    storage_suffix: str


_AZURE_CLOUDS = {
    "azurepublic": AzureCloud(None, "core.windows.net"),
    "azurechina": AzureCloud("login.chinacloudapi.cn", "core.chinacloudapi.cn"),
    "azureusgovernment": AzureCloud("login.microsoftonline.us", "core.usgovcloudapi.net"),
}
_AZURE_METHODS = {
    "clientcredentials": "creds",
    "clientcertificate": "cert",
    "workloadidentity": "wi",
    "spiffeworkloadidentity": "spiffe",
    "managedidentity": "mi",
    "commandlineinterface": "cli",
    "none": "none",
}


def _azure_cloud(written: str) -> AzureCloud:
    if cloud := _AZURE_CLOUDS.get(written.strip().lower().removesuffix("cloud")):
        return cloud
    raise ValueError("must be AzurePublicCloud, AzureChinaCloud or AzureUSGovernmentCloud")


def _azure_methods(written: str) -> tuple[str, ...]:
    methods = tuple(_AZURE_METHODS.get(name, name) for name in text.comma_list(written.lower()))
    if not set(methods) <= set(_AZURE_METHODS.values()):
        raise ValueError("must list only creds, cert, wi, mi, cli or none")
    return methods


def azure_key(written: str) -> str:
    key = written.strip()
    if len(key) % 4 or not re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", key):
        raise ValueError("must be the key in base64, as Azure shows it")
    return key


@dataclass(frozen=True, kw_only=True)
class EntraSettings:
    tenant_id: str = setting("azureTenantId", "spnTenantId", "tenantId", default="")
    client_id: str = setting("azureClientId", "spnClientId", "clientId", default="")
    client_secret: str = setting(
        "azureClientSecret", "spnClientSecret", "clientSecret", default="", parse=str.strip, secret=True
    )
    certificate: str = setting("azureCertificate", "spnCertificate", default="", secret=True)
    certificate_file: str = setting("azureCertificateFile", "spnCertificateFile", default="")
    certificate_password: str = setting(
        "azureCertificatePassword", "spnCertificatePassword", default="", secret=True
    )
    cloud: AzureCloud = setting(  # noqa: RUF009
        "azureEnvironment",
        "azureCloud",
        default=_AZURE_CLOUDS["azurepublic"],
        parse=_azure_cloud,
        locates=True,
    )
    auth_methods: tuple[str, ...] = setting(
        "azureAuthMethods",
        "azureADAuthMethods",
        "entraIDAuthMethods",
        "microsoftEntraIDAuthMethods",
        default=("creds", "cert", "wi", "mi"),
        parse=_azure_methods,
    )


GOOGLE_INERT_FIELDS = ("type", "client_id", "auth_uri", "auth_provider_x509_cert_url", "client_x509_cert_url")


def google_name(written: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.:-]+", written.strip()):
        raise ValueError("must be an id alone, with no path or spaces")
    return written.strip()


def _pem(written: str) -> str:
    """A key that was copied out of its JSON file still has its line ends escaped."""
    return written.replace("\\n", "\n")


@dataclass(frozen=True, kw_only=True)
class GoogleSettings:
    project: str = setting("project_id", "projectId", parse=google_name, locates=True)
    endpoint: str = setting("endpoint", default="", locates=True)
    private_key_id: str = setting("private_key_id", default="")
    private_key: str = setting("private_key", default="", parse=_pem, secret=True)
    client_email: str = setting("client_email", default="")
    token_uri: str = setting("token_uri", default="https://oauth2.googleapis.com/token", parse=http_url)
