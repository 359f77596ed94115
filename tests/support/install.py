"""Installs the servers and toolchains that tests need, once for each machine."""

import fcntl
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "statecar-tests"
IS_X86 = platform.machine() in ("x86_64", "AMD64")


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    if done.returncode:
        pytest.fail(f"{' '.join(done.args)} failed:\n{(done.stdout + done.stderr)[-3000:]}", pytrace=False)
    return done.stdout


def once(name, fill):
    """A cached folder, which `fill(folder)` fills on first use. Put the version in the name."""
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / ".complete").touch()
    return folder


def apt(*packages):
    """Debian packages; does nothing if they are all installed."""
    if not shutil.which("apt-get"):
        pytest.fail(f"install {', '.join(packages)}: this machine has no apt-get", pytrace=False)
    query = subprocess.run(["dpkg-query", "-W", "-f=${db:Status-Status} ", *packages], capture_output=True)
    if query.stdout.split() == [b"installed"] * len(packages):
        return
    apt_get = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "apt.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(*apt_get, "update")
        run(*apt_get, "-o", "DPkg::Lock::Timeout=600", "install", "-y", "--no-install-recommends", *packages)


def conda_x86(package, version, executable):
    """The command for a conda-forge program that is built for x86-64 only; on Arm it runs emulated."""
    if not shutil.which("micromamba"):
        pytest.fail(f"install micromamba, which fetches {package}", pytrace=False)
    create = ["micromamba", "create", "-y", "-q", "--platform", "linux-64", "-c", "conda-forge"]
    folder = once(f"{package}-{version}", lambda to: run(*create, "-p", to / "env", f"{package}={version}"))
    command = [folder / "env" / "bin" / executable]
    if IS_X86:
        return command
    apt("qemu-user-static", "libc6-amd64-cross")
    return ["qemu-x86_64-static", "-L", "/usr/x86_64-linux-gnu", *command]
