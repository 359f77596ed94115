from dataclasses import dataclass

from statecar.stores._shared.endpoints import Certificates, addresses
from statecar.stores.settings import setting
from statecar.stores.spec import Capabilities, StoreSpec
from statecar.text import host_and_port


def _scheme(written: str) -> str:
    if (scheme := written.strip().lower()) not in ("http", "https"):
        raise ValueError("must be http or https")
    return scheme


def _address(written: str) -> tuple[str, str]:
    """The scheme, which is empty if there is none, and host:port."""
    scheme, _, rest = written.strip().rpartition("://")
    try:
        scheme = scheme and _scheme(scheme)
        (address,) = addresses(rest.removesuffix("/"), default_port=0)
    except ValueError:
        raise ValueError("must be host:port, with or without http:// or https://") from None
    return scheme, host_and_port(address).removesuffix(":0")


def _token(written: str) -> str:
    if not (token := written.strip()).isprintable():
        raise ValueError("must be the token's secret id alone, on one line")
    return token


def _folder(written: str) -> str:
    if not (folder := written.strip().strip("/")):
        raise ValueError("must name a folder, such as dapr")
    return folder


@dataclass(frozen=True, kw_only=True)
class ConsulSettings(Certificates):
    address: tuple[str, str] = setting(
        "httpAddr", default=("", "127.0.0.1:8500"), parse=_address, locates=lambda address: address[1]
    )
    scheme: str = setting("scheme", default="http", parse=_scheme)
    datacenter: str | None = setting("datacenter", default=None, locates=lambda name: name and name.lower())
    token: str | None = setting("aclToken", default=None, parse=_token, secret=True)
    folder: str = setting("keyPrefixPath", default="dapr", parse=_folder, locates=True)


SPECS = (
    StoreSpec(
        title="Consul",
        types=("state.hashicorp.consul", "state.consul"),
        settings=ConsulSettings,
        driver="statecar.stores.drivers.consul.driver:ConsulDriver",
        # Consul takes 64 operations, and a checked delete is two.
        capabilities=Capabilities(
            transactions=True,
            checks=True,
            ttl=False,
            key_ranges=True,
            max_operations=32,
            max_value_bytes=512 * 1024,
        ),
        tested_against="real server",
        extra="consul",
    ),
)
