"""The entries of docs/runbook.md, and a way to try their commands with no cluster."""

import os
import re
import shlex
import string
import sys
from pathlib import Path

from statecar_operator.plugin.main import _parser as plugin_parser
from tests.monitoring.chart import ROOT
from tests.support.install import conda_x86, run
from tests.support.sidecar import component, write_manifests


def entries():
    """Each alert's text."""
    page = (ROOT / "docs/runbook.md").read_text()
    return dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL))


def commands_in(entry):
    return [line for block in re.findall(r"```sh\n(.*?)```", entry, re.DOTALL) for line in block.splitlines()]


def try_command(line, team, app, folder):
    """kubectl's arguments are only parsed. What `kubectl logs` feeds gets the sidecar's real log."""
    names = {"NAMESPACE": app.namespace, "APP": app.app_id, "POD": f"{app.app_id}-0", "SIDECAR": "daprd"}
    line = string.Template(line).substitute(names, STORE=team.get("component"))
    ports = {"3500": app.port}
    line = re.sub(r"localhost:(\d+)", lambda found: f"127.0.0.1:{ports[found[1]]}", line)
    piped = app.log
    for command in line.removesuffix("&").split(" | "):
        match shlex.split(command):
            case ["kubectl", "statecar", *arguments]:
                plugin_parser().parse_args(arguments)
            case ["kubectl", *arguments]:
                kubectl = conda_x86("kubernetes-client", "1.34.0", "kubectl")
                # It refuses an unknown command or flag before it prints the help.
                run(*kubectl, *arguments, "--help", env={"KUBECONFIG": os.devnull, "PATH": os.defpath})
            case words:
                write_manifests(
                    folder / "component.yaml", component("a", "state.redis", redisHost="redis:6379")
                )
                path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
                piped = run(*words, input=piped, cwd=folder, env=os.environ | {"PATH": path, "no_proxy": "*"})
