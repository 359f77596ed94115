"""Holds an upgrade that would take a driver away from apps.

While an earlier replica gives pods every driver, one that would not stays unready if a Component needs
what its image lacks. So the rollout stops, and new pods get the earlier image.
"""

import asyncio
import logging

import msgspec

from statecar_operator.components.directory import Directory
from statecar_operator.components.drivers import FIX, lacking
from statecar_operator.components.last_good import ResolvedSpec
from statecar_operator.config import Config, SidecarDefaults
from statecar_operator.injection.containers import variable_of
from statecar_operator.injection.pod import injected_app_id
from statecar_operator.kube.client import ApiError, Kube, path
from statecar_operator.names import (
    CONFIG_VARIABLE,
    IMAGE_ANNOTATION,
    INJECTED_LABEL,
    OPERATOR_SELECTOR,
    Manifest,
    is_alive,
)

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
MAX_NAMED = 10
_FULL = (
    "build the image with --build-arg EXTRAS=full, push it as TAG-full, and upgrade with that as image.tag"
)


async def hold_upgrade(kube: Kube, config: Config, directory: Directory) -> None:
    await directory.resolved("")
    said = ""
    while True:
        try:
            reason = await _reason_to_hold(kube, config, directory)
        except ApiError as error:
            reason = f"cannot tell whether this image takes a driver away: {error}"
        if not reason:
            return
        if reason != said:
            log.error("%s", said := reason)
        await asyncio.sleep(POLL_SECONDS)


async def _reason_to_hold(kube: Kube, config: Config, directory: Directory) -> str:
    needs = [
        (entry.wanted, f"{namespace}/{name} ({lacked})")
        for (namespace, name), entry in directory.all_entries()
        if (lacked := lacking(entry.wanted.definition))
    ]
    if not needs:
        return ""
    replicas, _ = await kube.list(path("pods", config.namespace), OPERATOR_SELECTOR)
    # Ready or not: one that restarts must not let the upgrade through.
    others = [defaults for replica in replicas if is_alive(replica) for defaults in _defaults_of(replica)]
    if not all(each.full_image for each in others):
        # The first release has every driver, and no annotation can keep them for one app.
        return _held([need for _, need in needs], _FULL)
    if config.sidecar.is_full or not any(each.is_full for each in others):
        return ""
    pods = {
        namespace: (await kube.list(path("pods", namespace), INJECTED_LABEL))[0]
        for namespace in {spec.namespace for spec, _ in needs}
    }
    losses = [
        f"{need} in the pod {pod['metadata']['name']}"
        for spec, need in needs
        for pod in pods[spec.namespace]
        if _gets_the_default_image_for(spec, pod)
    ]
    return _held(losses, f"{FIX} and replace those pods, or {_FULL}") if losses else ""


def _held(needs: list[str], fix: str) -> str:
    more = f" and {len(needs) - MAX_NAMED} more" if len(needs) > MAX_NAMED else ""
    named = ", ".join(sorted(needs)[:MAX_NAMED]) + more
    return f"the upgrade is held, as this image has no driver for {named}: {fix}"


def _defaults_of(replica: Manifest) -> list[SidecarDefaults]:
    return [
        msgspec.json.decode(variable["value"], type=Config).sidecar
        for container in replica["spec"]["containers"]
        if (variable := variable_of(container, CONFIG_VARIABLE))
    ]


def _gets_the_default_image_for(spec: ResolvedSpec, pod: Manifest) -> bool:
    """A finished pod counts, as it may be all that shows a CronJob."""
    chosen = (pod["metadata"].get("annotations") or {}).get(IMAGE_ANNOTATION, "").strip()
    app_id = injected_app_id(pod)
    return not chosen and app_id is not None and spec.allows(app_id)
