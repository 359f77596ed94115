"""GitHub's workflows, which cannot run here."""

import subprocess
import tomllib

import yaml

from tests.packaging.installation import ROOT
from tests.support.install import conda_x86

WORKFLOWS = ROOT / ".github" / "workflows"


def actionlint(*files):
    command = [*conda_x86("actionlint", "1.7.12", "actionlint"), *files]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


def test_actionlint_passes_them_and_finds_a_planted_slip(tmp_path):
    done = actionlint(*WORKFLOWS.iterdir())
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    slip = tmp_path / "slip.yml"
    slip.write_text((WORKFLOWS / "artifacts.yml").read_text().replace("matrix.suffix", "matrix.sufix"))
    assert '"sufix" is not defined' in actionlint(slip).stdout


def test_both_images_are_built_for_both_architectures_from_extras_that_exist():
    job = yaml.safe_load((WORKFLOWS / "artifacts.yml").read_text())["jobs"]["image"]
    suffixes = {each["extras"]: each["suffix"] for each in job["strategy"]["matrix"]["include"]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert suffixes == {"standard": "", "full": "-full"}
    assert suffixes.keys() <= project["optional-dependencies"].keys()
    assert "ARG EXTRAS=standard\n" in (ROOT / "Dockerfile").read_text()
    assert job["steps"][-1]["with"]["platforms"] == "linux/amd64,linux/arm64"
