"""Who is at the other end of a stream."""

import asyncio
from dataclasses import dataclass

from statecar_operator.config import Config
from statecar_operator.injection.pod import configuration_name, injected_app_id, is_behind_dapr
from statecar_operator.kube.client import Kube, path
from statecar_operator.names import AUDIENCE, INJECTED_LABEL

_ACCOUNT = "system:serviceaccount:"
_EXTRA = "authentication.kubernetes.io/"


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Caller:
    namespace: str
    pod: str
    uid: str
    app_id: str
    configuration: str | None
    behind_dapr: bool = False


class Callers:
    def __init__(self, kube: Kube, config: Config) -> None:
        self._kube = kube
        self._config = config
        self._turn = asyncio.Semaphore(16)

    async def sidecar(self, token: str) -> Caller:
        async with self._turn:
            namespace, _, name, uid = await self._review(token)
            if self._config.namespaces and namespace not in self._config.namespaces:
                raise Refused(f"add {namespace} to the chart's value `namespaces`")
            pod = await self._kube.find(path("pods", namespace, name))
        if not pod or pod["metadata"]["uid"] != uid:
            raise Refused("the token's pod no longer exists")
        # From the container's arguments: unlike labels and annotations, they cannot be edited.
        app_id = injected_app_id(pod)
        if not app_id:
            raise Refused("the token's pod has no injected sidecar")
        if pod["metadata"].get("labels", {}).get(INJECTED_LABEL) != "true":
            raise Refused(f"put the label {INJECTED_LABEL}=true back on this pod")
        return Caller(namespace, name, uid, app_id, configuration_name(pod), is_behind_dapr(pod))

    async def replica(self, token: str) -> None:
        async with self._turn:
            namespace, account, _, _ = await self._review(token)
        if (namespace, account) != (self._config.namespace, self._config.name):
            raise Refused("the token is not the operator's")

    async def _review(self, token: str) -> tuple[str, str, str, str]:
        """The namespace, the service account, and the name and uid of the pod that the token is bound to."""
        invalid = Refused(f"the token is not a pod's token for the audience {AUDIENCE}")
        if not token:
            raise invalid
        review = await self._kube.call(
            "POST", path("tokenreviews"), {"spec": {"token": token, "audiences": [AUDIENCE]}}
        )
        status = review.get("status", {})
        if not status.get("authenticated") or AUDIENCE not in status.get("audiences", ()):
            raise invalid
        user, extra = status["user"].get("username", ""), status["user"].get("extra", {})
        if not user.startswith(_ACCOUNT) or _EXTRA + "pod-uid" not in extra:
            raise invalid
        namespace, _, account = user.removeprefix(_ACCOUNT).partition(":")
        return namespace, account, extra[_EXTRA + "pod-name"][0], extra[_EXTRA + "pod-uid"][0]
