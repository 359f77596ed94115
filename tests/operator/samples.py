"""Manifests and settings that the operator's tests share."""

import asyncio
import base64
import copy

import msgspec

from statecar_operator.config import Config, SidecarDefaults

CONFIG = Config(
    name="statecar",
    namespace="statecar-system",
    sidecar=SidecarDefaults(image="registry.example.com/statecar:1"),
)
BESIDE_DAPR = msgspec.structs.replace(CONFIG, beside_dapr=True)
TRUST = "(CA certificates)"


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


def annotated_pod(more=None, **spec):
    annotations = {"dapr.io/enabled": "true", "dapr.io/app-id": "orders"}
    annotations |= {name if "/" in name else f"dapr.io/{name}": value for name, value in (more or {}).items()}
    return {
        "metadata": {"generateName": "orders-", "annotations": annotations},
        "spec": {"containers": [{"name": "app", "image": "orders:1"}], **spec},
    }


def pod_with_both(more=None, **spec):
    return annotated_pod({"statecar.io/enabled": "true"} | (more or {}), **spec)


def with_daprd(pod, *, native=False):
    """What Dapr's injector does to a pod, as far as Statecar's depends on it."""
    pod = copy.deepcopy(pod)
    spec, annotations = pod["spec"], pod["metadata"]["annotations"]
    daprd = {"name": "daprd", "args": ["/daprd", "--app-id", annotations["dapr.io/app-id"]]}
    names = annotations.get("dapr.io/pluggable-components", "").split(",")
    if components := [container for container in spec["containers"] if container["name"] in names]:
        volume = "dapr-components-unix-domain-socket"
        folder = annotations.get(
            "dapr.io/pluggable-components-sockets-folder", "/tmp/dapr-components-sockets"
        )
        spec.setdefault("volumes", []).append({"name": volume, "emptyDir": {}})
        for container in (daprd, *components):
            if not container.get("volumeMounts"):
                container["volumeMounts"] = [{"name": volume, "mountPath": folder}]
                container.setdefault("env", []).append(
                    {"name": "DAPR_COMPONENT_SOCKETS_FOLDER", "value": folder}
                )
    spec.setdefault("initContainers" if native else "containers", []).append(daprd)
    return pod


def redis_component(name="statestore", host="redis:6379", secret="redis", **top_level):
    metadata = [
        {"name": "redisHost", "value": host},
        {"name": "redisPassword", "secretKeyRef": {"name": secret, "key": "password"}},
    ]
    spec = {"type": "state.redis", "metadata": metadata}
    return {"kind": "Component", "metadata": {"name": name}, "spec": spec, **top_level}


def password_secret(password, name="redis"):
    encoded = password if isinstance(password, bytes) else password.encode()
    return {"metadata": {"name": name}, "data": {"password": base64.b64encode(encoded).decode()}}
