"""The operator's settings, which the chart passes as one JSON document."""

from typing import Any

import msgspec

from statecar import text
from statecar_operator.names import STREAM_PORT


class SidecarDefaults(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    image: str
    full_image: str = ""
    """The image with every driver. The first release's chart sets none, nor does a preview."""
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: list[dict[str, str]] = []
    resources: dict[str, dict[str, Any]] = msgspec.field(
        default_factory=lambda: {"requests": {"cpu": "20m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}}
    )
    """The same as the chart's, for previews."""
    cpu_limit_under_quota: str = "500m"

    def image_for(self, asked: str | None) -> str:
        """`asked` is an image, or `full`."""
        if asked and asked.lower() == "full":
            return self.full_image or self.image.removesuffix("-full") + "-full"
        return asked or self.image

    @property
    def is_full(self) -> bool:
        """Whether every pod gets the full image, going by its name."""
        return self.image == self.full_image or self.image.partition("@")[0].endswith("-full")


class Config(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    """Of the Deployment, the Service and the service account."""
    namespace: str
    sidecar: SidecarDefaults
    namespaces: list[str] = []
    """Empty means all."""
    beside_dapr: bool = False
    cluster_domain: str = "cluster.local"
    tls_secret: str = "statecar-tls"
    issue_certificates: bool = True
    ca_lifetime: str = "87600h"
    leaf_lifetime: str = "2160h"
    log_level: str = "info"

    @property
    def host_names(self) -> tuple[str, str]:
        """The API server uses the first. Sidecars use the second, which needs no DNS search path."""
        short = f"{self.name}.{self.namespace}.svc"
        return short, f"{short}.{self.cluster_domain}"

    @property
    def stream_address(self) -> str:
        return f"{self.host_names[1]}:{STREAM_PORT}"

    @property
    def scopes(self) -> list[str]:
        """The namespaces to list; the empty name stands for the whole cluster."""
        return self.namespaces or [""]

    @property
    def lifetimes(self) -> tuple[float, float]:
        return text.duration(self.ca_lifetime), text.duration(self.leaf_lifetime)
