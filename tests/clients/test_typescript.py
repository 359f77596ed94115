import json
import shutil

from tests.clients.conftest import TOKEN
from tests.packaging.installation import ROOT
from tests.support.install import run
from tests.support.processes import free_port, program
from tests.support.sidecar import clean_environment


def test_the_package_against_a_sidecar(tmp_path, sidecar):
    """clients/typescript/test, compiled and run as an app that has installed the package."""
    npm, quietly = program("npm", "the client needs Node.js"), ("--no-audit", "--no-fund", "--prefer-offline")
    skipped = shutil.ignore_patterns("node_modules", "dist")
    source = shutil.copytree(ROOT / "clients/typescript", tmp_path / "source", ignore=skipped)
    run(npm, "install", "--ignore-scripts", *quietly, cwd=source)
    run(npm, "pack", cwd=source)

    app = shutil.copytree(source / "test", tmp_path / "app")
    (app / "package.json").write_text(json.dumps({"type": "module"}))
    run(npm, "install", *quietly, *source.glob("*.tgz"), cwd=app)
    assert [path.name for path in app.glob("node_modules/[!.]*")] == ["statecar-client"]
    tools = source / "node_modules"
    flags = ["--strict", "--skipLibCheck", "--module", "nodenext", "--typeRoots", tools / "@types"]
    run(tools / ".bin/tsc", *flags, "client.test.ts", cwd=app)

    nowhere = f"http://127.0.0.1:{free_port()}"
    env = clean_environment(DAPR_HTTP_PORT=str(sidecar.port), DAPR_API_TOKEN=TOKEN)
    env |= {"http_proxy": nowhere, "HTTP_PROXY": nowhere, "no_proxy": "", "NO_PROXY": ""}
    assert "# fail 0\n" in run("node", "--test-reporter=tap", "client.test.js", cwd=app, env=env)
