from tests.support import install
from tests.support.processes import program


def npm_package(name, version):
    """The folder of an npm package, installed with what it needs on first use."""
    npm = program("npm", "install Node.js 20 or newer")
    flags = ("--ignore-scripts", "--no-audit", "--no-fund")
    folder = install.once(
        f"{name.rpartition('/')[2]}-{version}",
        lambda to: install.run(npm, "install", "--prefix", to, *flags, f"{name}@{version}"),
    )
    return folder / "node_modules" / name
