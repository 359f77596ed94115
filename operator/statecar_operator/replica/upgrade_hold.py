"""Holds an upgrade that would take a driver away from apps.

The first release's default image had every driver. While one of its replicas is ready, a replica that lacks a
driver which some Component needs stays unready. So the rollout stops, and new pods get the earlier image.
"""

import asyncio
import logging

import msgspec

from statecar_operator.components.directory import Directory
from statecar_operator.components.drivers import lacking
from statecar_operator.config import Config
from statecar_operator.injection.containers import variable_of
from statecar_operator.kube.client import ApiError, Kube, path
from statecar_operator.names import CONFIG_VARIABLE, OPERATOR_SELECTOR, Manifest, is_ready

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
MAX_NAMED = 10


async def hold_upgrade(kube: Kube, config: Config, directory: Directory) -> None:
    await directory.resolved("")
    said = ""
    while needs := _needs(directory):
        try:
            replicas, _ = await kube.list(path("pods", config.namespace), OPERATOR_SELECTOR)
        except ApiError as error:
            reason = f"cannot list the replicas: {error}"
        else:
            if not any(is_ready(pod) and _predates_the_full_image(pod) for pod in replicas):
                return
            reason = (
                f"the upgrade is held, as this image has no driver for {needs}. Build the image with "
                "--build-arg EXTRAS=full, push it under a new tag, and upgrade with that as image.tag"
            )
        if reason != said:
            log.error("%s", said := reason)
        await asyncio.sleep(POLL_SECONDS)


def _needs(directory: Directory) -> str:
    needs = sorted(
        f"{namespace}/{name} ({lacked})"
        for (namespace, name), entry in directory.all_entries()
        if (lacked := lacking(entry.wanted.definition))
    )
    more = f" and {len(needs) - MAX_NAMED} more" if len(needs) > MAX_NAMED else ""
    return ", ".join(needs[:MAX_NAMED]) + more


def _predates_the_full_image(replica: Manifest) -> bool:
    return any(
        not msgspec.json.decode(variable["value"], type=Config).sidecar.full_image
        for container in replica["spec"]["containers"]
        if (variable := variable_of(container, CONFIG_VARIABLE))
    )
