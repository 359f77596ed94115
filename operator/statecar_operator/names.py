"""Names that the operator, the chart and the plugin agree on."""

from typing import Any

Manifest = dict[str, Any]
Key = tuple[str, str]
"""A namespace and a name."""

SIDECAR = "daprd"
INJECTED_LABEL = "statecar.io/injected"
OPERATOR_SELECTOR = "app.kubernetes.io/name=statecar-operator"
CONFIG_VARIABLE = "STATECAR_CONFIG"
AUDIENCE = "statecar.io/operator"
WEBHOOK_KINDS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")

ADMISSION_PORT = 9443
STREAM_PORT = 9444
PROBE_PORT = 8080
REPORT_PORT = 8081


def key_of(manifest: Manifest) -> Key:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def version_of(manifest: Manifest) -> int:
    return int(manifest["metadata"]["resourceVersion"])


def is_ready(pod: Manifest) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
