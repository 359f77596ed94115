"""The chart's monitoring add-ons, as helm renders them."""

import functools
import json
from pathlib import Path

import yaml

from tests.support.install import conda_x86, run

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/statecar"
HOME = "statecar-system"
EVERY_ADD_ON = {name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "grafanaDashboard")}


def helm_template(**values):
    helm = conda_x86("kubernetes-helm", "4.2.0", "helm")
    flags = ("--namespace", HOME, "--kube-version", "1.34.0", "--values", "-")
    text = run(*helm, "template", "statecar", CHART, *flags, input=json.dumps(values))
    return [manifest for manifest in yaml.load_all(text, yaml.CSafeLoader) if manifest]


@functools.cache
def _manifests():
    return helm_template(**EVERY_ADD_ON)


def rendered(kind):
    return [manifest for manifest in _manifests() if manifest["kind"] == kind]


def rule_file():
    [resource] = rendered("PrometheusRule")
    return resource["spec"]


def alerts_in(rules):
    return {rule["alert"]: rule for group in rules["groups"] for rule in group["rules"]}


def dashboards():
    return [json.loads(text) for holder in rendered("ConfigMap") for text in holder["data"].values()]


def panels():
    """By title. Rows are only headings."""
    found = [panel for dashboard in dashboards() for panel in dashboard["panels"] if panel["type"] != "row"]
    by_title = {panel["title"]: panel for panel in found}
    assert len(by_title) == len(found), "two panels have one title"
    return by_title
