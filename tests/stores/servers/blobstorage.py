"""Azurite, Microsoft's emulator, with an account that exists nowhere else."""

import base64
import os

from tests.stores.servers.npm import npm_package
from tests.support.processes import Server, free_port

ACCOUNT = "statecar"
KEY = base64.b64encode(b"not a real key").decode()


def azurite(folder, service="blob"):
    port = free_port()
    command = ["node", npm_package("azurite", "3.35.0") / f"dist/src/{service}/main.js", "--location", folder]
    command += [f"--{service}Host", "127.0.0.1", f"--{service}Port", port]
    command += ["--silent", "--disableTelemetry", "--skipApiVersionCheck"]
    return Server(command, port, folder, env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"})
