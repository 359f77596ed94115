"""The extras that install client libraries, and what to say when one is missing."""

from importlib.util import find_spec

from statecar.errors import Misconfigured

MODULES = {
    "aws": "aiobotocore",
    "azure": "azure.identity",
    "cassandra": "cassandra",
    "consul": "aiohttp",
    "couchbase": "couchbase",
    "etcd": "aetcd",
    "gcp": "google.cloud.datastore",
    "mongodb": "pymongo",
    "mysql": "aiomysql",
    "pluggable": "grpc",
    "postgresql": "asyncpg",
    "tracing": "opentelemetry.sdk",
    "vault": "hvac",
    "zookeeper": "kazoo",
}
"""A module that each one installs."""


def is_absent(extra: str) -> bool:
    """Imports no client. The extra of another package's store is never known to be absent."""
    try:
        return extra in MODULES and find_spec(MODULES[extra]) is None
    except ModuleNotFoundError:  # its parent package
        return True


def missing(what: str, extra: str, module: str | None) -> Misconfigured:
    return Misconfigured(
        f"{what} needs the module {module}, which the full image has: annotate the app's pods with "
        f'statecar.io/sidecar-image: full, or in Statecar\'s source folder run pip install ".[{extra}]"',
        "MissingDriver",
    )
