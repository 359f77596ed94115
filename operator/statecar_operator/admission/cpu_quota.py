"""Gives the sidecar a CPU limit only where a quota demands one, as a limit slows its start and its calls."""

import asyncio
import logging

from statecar_operator.injection.annotations import amount
from statecar_operator.injection.containers import all_containers, statecar_in
from statecar_operator.kube.client import ApiError, Kube, path
from statecar_operator.names import Manifest

log = logging.getLogger(__name__)

LOOKUP_SECONDS = 3.0


class CpuQuota:
    def __init__(self, kube: Kube, limit: str) -> None:
        self._kube = kube
        self._limit = limit

    async def satisfy(self, namespace: str, spec: Manifest) -> None:
        """Edits the spec. If the lookup fails, a quota refuses the pod and its controller tries again."""
        sidecar = statecar_in(spec)
        unlimited = [each for each in all_containers(spec) if not _has_limit(each)]
        # Any other container with no limit shows that no quota applies, so most pods cost no lookup.
        if not sidecar or unlimited != [sidecar] or _has_limit(spec):
            return
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                if not await self._demands_a_limit(namespace):
                    return
        except (ApiError, TimeoutError) as error:
            log.warning("cannot read the quotas of namespace %s: %r", namespace, error)
            return
        resources = sidecar.setdefault("resources", {})
        request = resources.get("requests", {}).get("cpu", self._limit)
        resources.setdefault("limits", {})["cpu"] = max(self._limit, request, key=amount)

    async def _demands_a_limit(self, namespace: str) -> bool:
        """A LimitRange's default is left to Kubernetes, which applies it after the webhooks too."""
        quotas, _ = await self._kube.list(path("resourcequotas", namespace))
        if not any("limits.cpu" in quota["spec"].get("hard", ()) for quota in quotas):
            return False
        ranges, _ = await self._kube.list(path("limitranges", namespace))
        return not any(
            "cpu" in item.get("default", ()) for each in ranges for item in each["spec"].get("limits") or ()
        )


def _has_limit(holder: Manifest) -> bool:
    return "cpu" in ((holder.get("resources") or {}).get("limits") or ())
