"""Names that the operator, the chart and the plugin agree on."""

import re
from typing import Any

Manifest = dict[str, Any]
Key = tuple[str, str]
"""A namespace and a name."""

OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
DAPRD = "daprd"
"""The container of Dapr's sidecar. Statecar takes that name when it runs alone."""
SIDECAR_BEHIND_DAPR = "statecar"
INJECTED_LABEL = "statecar.io/injected"
BEHIND_DAPR_LABEL = "statecar.io/behind-dapr"
IMAGE_ANNOTATION = "statecar.io/sidecar-image"
OPERATOR_SELECTOR = "app.kubernetes.io/name=statecar-operator"
CONFIG_VARIABLE = "STATECAR_CONFIG"
AUDIENCE = "statecar.io/operator"
RECORDS = "lastgoodspecs"
SEAL_SECRET = "statecar-seal"
WEBHOOKS = {
    # Called in order of name: after the injectors of Dapr and the meshes, before `pod-identity-webhook`.
    "mutatingwebhookconfigurations": "operator.statecar.io",
    "validatingwebhookconfigurations": "statecar",
}

ADMISSION_PORT = 9443
STREAM_PORT = 9444
PROBE_PORT = 8080
REPORT_PORT = 8081


def key_of(manifest: Manifest) -> Key:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def version_of(manifest: Manifest) -> int:
    return int(manifest["metadata"]["resourceVersion"])


def is_alive(pod: Manifest) -> bool:
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not has_ended and "deletionTimestamp" not in pod["metadata"]


def is_ready(pod: Manifest) -> bool:
    conditions = pod.get("status", {}).get("conditions", [])
    ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
