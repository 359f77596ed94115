"""The `statecar-operator` command."""

import asyncio
import logging
import os
import signal
import sys

import msgspec
import uvloop

from statecar.components.sources.wire import together
from statecar_operator.config import Config
from statecar_operator.extra import require_controller_extra
from statecar_operator.names import CONFIG_VARIABLE


def main() -> None:
    if CONFIG_VARIABLE not in os.environ:
        sys.exit("statecar-operator runs in a cluster: install it with the chart in charts/statecar")
    require_controller_extra()
    config = msgspec.json.decode(os.environ[CONFIG_VARIABLE], type=Config)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # Libraries stay at WARNING: below it, kopf logs about each object that it sees.
    logging.getLogger("statecar_operator").setLevel(config.log_level.upper())
    logging.getLogger("kopf._core.reactor.running").addFilter(
        lambda line: "OS signals" not in line.getMessage()
    )
    # asyncio's own TLS transport would hold 256 KiB for each sidecar.
    uvloop.run(_serve(config))


async def _serve(config: Config) -> None:
    # Imported here, once the extra is known to be installed.
    from statecar_operator.kube.client import Kube
    from statecar_operator.replica.lifecycle import Replica

    kube = Kube.in_cluster()
    replica = Replica(kube, config, os.environ["POD_NAME"])
    told_to_stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)

    async def leave() -> None:
        await told_to_stop.wait()
        await replica.drain()

    try:
        await together(replica.run(), leave())
    finally:
        await kube.close()
