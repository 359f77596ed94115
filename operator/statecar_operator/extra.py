"""The commands are installed with or without the extras that hold the Kubernetes clients."""

import sys
from importlib.util import find_spec


def require_operator_extra() -> None:
    """For the plugin."""
    if not all(map(find_spec, ("aiohttp", "kubernetes"))):
        sys.exit("""error: in Statecar's source folder run pip install ".[operator]" first""")


def require_controller_extra() -> None:
    if not all(map(find_spec, ("aiohttp", "kopf"))):
        sys.exit("error: build the image with controller among its EXTRAS")
