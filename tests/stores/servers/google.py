"""Google's emulators for Firestore and Spanner, which come only with the Google Cloud CLI."""

import shutil
from pathlib import Path

import pytest

from tests.support.processes import Server, free_port, program

PROJECT = "demo-statecar"


def _in_the_sdk(path, component):
    gcloud = shutil.which("gcloud")
    if gcloud and (found := Path(gcloud).resolve().parents[1] / path).exists():
        return found
    return pytest.skip(
        f"Google's emulator is absent (the Google Cloud CLI's {component}), and no package registry has it: "
        "this store is tested only at its client's boundary"
    )


def firestore(folder):
    jar = _in_the_sdk(
        "platform/cloud-firestore-emulator/cloud-firestore-emulator.jar", "cloud-firestore-emulator"
    )
    port = free_port()
    command = [program("java", "install a JRE"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    command += [
        "-Duser.language=en",
        "-cp",
        jar,
        "com.google.cloud.datastore.emulator.firestore.CloudFirestore",
    ]
    command += ["--database-mode", "datastore-mode", "--host", "127.0.0.1", "--port", port]
    return Server(command, port, folder)


def spanner(folder):
    emulator = _in_the_sdk("bin/cloud_spanner_emulator/emulator_main", "cloud-spanner-emulator")
    port = free_port()
    return Server([emulator, "--host_port", f"127.0.0.1:{port}"], port, folder)
