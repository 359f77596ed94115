"""The `kubectl-statecar` command. It exits with 1 when something fails, and 2 for bad usage."""

import argparse
import io
import signal
import sys

import msgspec

from statecar_operator.config import Config, SidecarDefaults
from statecar_operator.extra import require_operator_extra
from statecar_operator.plugin import inject

# The switches that go on to `statecar export` and `import`.
_SWITCHES = {
    "backup": {
        "plain-text": "decrypt the values of an encrypted store",
        "no-snapshot": "only read, and take each key as it then is",
        "skip-actors": "leave out the app's actor state",
        "allow-empty": "do not fail for finding no keys",
    },
    "restore": {
        "overwrite": "replace keys that differ",
        "prune": "delete the keys that the backup lacks",
        "dry-run": "say what would change, and change nothing",
        "unprefixed": "with keyPrefix none: all keys are this Component's",
        "shared-prefix": "another Component, with other encryption, has this key prefix too",
        "allow-empty": "do not fail for finding no keys",
        "verbose": "name every key that differs or fails",
    },
}


def main(arguments: list[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as kubectl reads it, whatever the locale
    sys.exit(options.run(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kubectl statecar", description="Inspect Statecar, and back up an app's state."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    reach = argparse.ArgumentParser(add_help=False)
    reach.add_argument("--kubeconfig", metavar="FILE")
    reach.add_argument("--context", metavar="NAME")
    online = argparse.ArgumentParser(add_help=False, parents=[reach])
    online.add_argument("-o", "--output", choices=("text", "json"), default="text")

    check = commands.add_parser("check", parents=[online], help="find what is wrong, and name the fix")
    check.set_defaults(run=_check)

    status = commands.add_parser("status", parents=[online], help="show which pod serves which generation")
    status.add_argument("-n", "--namespace", help="default: the context's")
    status.add_argument("-A", "--all-namespaces", action="store_true")
    status.set_defaults(run=_status)

    for name, summary in (
        ("backup", "save an app's state to a file"),
        ("restore", "load an app's state from a file"),
    ):
        _add_transfer_arguments(
            name, commands.add_parser(name, parents=[reach], help=summary, allow_abbrev=False)
        )

    preview = commands.add_parser("inject", help="show manifests with their sidecars, without a cluster")
    source = preview.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", help="YAML or JSON; - for standard input")
    source.add_argument("-f", "--filename", help="the same, as kubectl spells it")
    preview.add_argument("-o", "--output", choices=("yaml", "json"), default="yaml")
    preview.add_argument("--image", default="statecar.local/statecar:dev", help="default: %(default)s")
    preview.add_argument("--operator-namespace", default="statecar-system", help="default: %(default)s")
    preview.add_argument(
        "--beside-dapr", action="store_true", help="as with besideDapr=true: dapr.io/enabled asks for daprd"
    )
    preview.set_defaults(run=_inject)
    return parser


def _add_transfer_arguments(name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("component", metavar="COMPONENT")
    add(
        "file", metavar="FILE", help=f"JSON Lines; - for standard {'output' if name == 'backup' else 'input'}"
    )
    add("-a", "--app-id", required=True, help="whose state")
    add("-n", "--namespace", help="default: the context's")
    add("--prefix", help="only the keys that start with this, and no actor state")
    add("--max-rate", type=int, metavar="N", help="keys a second, to spare a busy store")
    for switch, meaning in _SWITCHES[name].items():
        add(f"--{switch}", action="store_true", help=meaning)
    if name == "backup":
        add("--overwrite", action="store_true", help="replace the file")
    else:
        add("--decrypt-with", metavar="NAME", help="the Component with the file's key; default: COMPONENT")
    add("--service-account", metavar="NAME", help="of the pod that does the work; default: the app's")
    add("--image", help="of that pod, or full; default: that of the app's sidecar")
    add("--label", type=label, action="append", default=[], metavar="NAME=VALUE", help="for that pod")
    parser.set_defaults(run=_transfer, command=name)


def label(written: str) -> tuple[str, str]:
    name, value = written.split("=")
    return name, value


def _transfer(options: argparse.Namespace) -> int:
    require_operator_extra()
    from statecar.transfer.entries import TransferError
    from statecar_operator.kube.client import ApiError
    from statecar_operator.plugin import backups
    from statecar_operator.plugin.cluster import Cluster

    given = {name.replace("_", "-"): value for name, value in vars(options).items()}
    flags = [f"--{name}" for name in _SWITCHES[options.command] if given[name]]
    flags += [
        f"--{name}={given[name]}"
        for name in ("prefix", "max-rate", "decrypt-with")
        if given.get(name) is not None
    ]
    run = backups.backup if options.command == "backup" else backups.restore
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the pod is deleted
    try:
        run(Cluster(options.kubeconfig, options.context), options, flags)
    except (ApiError, TransferError, OSError) as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return 130
    return 0


def _check(options: argparse.Namespace) -> int:
    require_operator_extra()
    # Imported here: the Kubernetes client is slow to load, and `inject` does not need it.
    from statecar_operator.kube.client import ApiError
    from statecar_operator.plugin import check
    from statecar_operator.plugin.cluster import Cluster

    try:
        findings = check.check(Cluster(options.kubeconfig, options.context))
    except ApiError as error:
        findings = [
            check.Finding("kubernetes", "failed", str(error), "choose a cluster that kubectl can reach")
        ]
    passed = all(finding.result != "failed" for finding in findings)
    print(_json({"ok": passed, "findings": findings}) if options.output == "json" else check.render(findings))
    return 0 if passed else 1


def _status(options: argparse.Namespace) -> int:
    require_operator_extra()
    from statecar_operator.kube.client import ApiError
    from statecar_operator.plugin import status
    from statecar_operator.plugin.cluster import Cluster

    try:
        cluster = Cluster(options.kubeconfig, options.context)
        if not (install := cluster.install()):
            return _fail("the operator is not installed: run kubectl statecar check")
        reports, errors = status.replica_reports(cluster, install)
        namespace = "" if options.all_namespaces else options.namespace or cluster.namespace
        found = status.gather(cluster, install.config, list(reports.values()), errors, namespace)
    except ApiError as error:
        return _fail(str(error))
    print(_json(found) if options.output == "json" else status.render(found))
    return 1 if found.errors else 0


def _inject(options: argparse.Namespace) -> int:
    name = options.file or options.filename
    config = Config(
        name="statecar",
        namespace=options.operator_namespace,
        beside_dapr=options.beside_dapr,
        sidecar=SidecarDefaults(image=options.image),
    )
    try:
        with sys.stdin.buffer if name == "-" else open(name, "rb") as file:
            manifests, notes = inject.preview(file.read(inject.MAX_BYTES + 1), config)
    except OSError as error:
        return _fail(f"{name}: {error.strerror}")
    except inject.BadInput as error:
        return _fail(f"{name}: {error}")
    for note in notes:
        print(note, file=sys.stderr)
    if options.output == "yaml":
        print(inject.as_yaml(manifests), end="")
    else:
        print(
            _json(
                manifests[0]
                if len(manifests) == 1
                else {"apiVersion": "v1", "kind": "List", "items": manifests}
            )
        )
    return 0


def _json(report: object) -> str:
    return msgspec.json.format(msgspec.json.encode(report)).decode()


def _fail(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return 1
