"""Picks the subcommand. Each one's module is imported only when it runs, to keep `run` quick to start."""

import argparse
import importlib
import re
import sys

from statecar import __version__

# Each names a module here, which has `add_arguments(name, parser)` and `execute(options)`.
COMMANDS = {
    "run": ("run", "serve the state API, and optionally start an app beside it"),
    "validate": ("validate", "check Component, Resiliency and Configuration manifests"),
    "get": ("keys", "print a key's value, from a running sidecar"),
    "set": ("keys", "save a key, through a running sidecar"),
    "delete": ("keys", "delete a key, through a running sidecar"),
    "list": ("keys", "print the keys with a prefix, from a running sidecar"),
    "watch": ("keys", "print the keys with a prefix and then their changes, from a running sidecar"),
    "move": ("transfer", "run the move that a Component's moveTo asks for, and show its progress"),
    "copy": ("transfer", "copy an idle app's state to another store or app"),
    "export": ("transfer", "back up an app's state to a JSON Lines file"),
    "import": ("transfer", "restore a JSON Lines file into a store"),
    "reencrypt": ("transfer", "rewrite an app's values under the primary encryption key"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="statecar", description="A state API on localhost.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    words = _with_double_dashes(sys.argv[1:])
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"statecar.cli.{module_name}")
            module.add_arguments(name, command)
            command.set_defaults(execute=module.execute)
    if not words:
        parser.exit(2, parser.format_help())
    options = parser.parse_args(words)
    try:
        sys.exit(options.execute(options))
    except KeyboardInterrupt:
        sys.exit(130)


def _with_double_dashes(words: list[str]) -> list[str]:
    """daprd, like other Go programs, takes `-app-id` for `--app-id`."""
    own = words.index("--") if "--" in words else len(words)
    if words[:1] != ["run"]:
        return words
    return [re.sub(r"^-(?=[a-z][a-z-]+(=|$))", "--", word) for word in words[:own]] + words[own:]
