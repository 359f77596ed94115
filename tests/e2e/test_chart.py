"""The rendered chart. These need helm, and no cluster."""

import shutil
from pathlib import Path

import msgspec
import pytest
import yaml

from statecar_operator.config import Config, SidecarDefaults
from statecar_operator.injection.pod import inject
from tests.e2e.cluster import CHART, HOME, RELEASE, ROOT, helm, run
from tests.e2e.network_policies import PROMETHEUS, Peer, allows, required_calls
from tests.operator.golden_files import assert_matches
from tests.operator.samples import TRUST, pod_with_both

IMAGE = {"repository": "registry.example.com/statecar", "tag": 12345678}
DIGEST = "sha256:" + "0" * 64
POLICIES = {"enabled": True, "namespacesDenyingIngress": ["shop"], "namespacesDenyingEgress": ["shop"]}
EVERYTHING = {
    "besideDapr": True,
    "namespaces": ["shop", "1234"],
    "replicas": 3,
    "imagePullSecrets": [{"name": "registry"}],
    "priorityClassName": "system-cluster-critical",
    "networkPolicy": POLICIES | {"apiServer": [{"ipBlock": {"cidr": "192.0.2.0/28"}}]},
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "podLabels": {"team": "platform"},
    "podAnnotations": {"example.com/owner": "platform"},
    "sidecar": {"imagePullSecrets": [{"name": "registry"}], "resources": {"limits": {"cpu": 1}}},
    "certificates": {"certManager": {"issuerRef": {"kind": "ClusterIssuer", "name": "internal"}}},
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}


def render(**values):
    text = helm("template", image=IMAGE, **values).stdout
    return text, [manifest for manifest in yaml.safe_load_all(text) if manifest]


def config_in(manifests):
    [deployment] = [manifest for manifest in manifests if manifest["kind"] == "Deployment"]
    return msgspec.json.decode(
        deployment["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"], type=Config
    )


@pytest.mark.parametrize(("name", "values", "crds"), [("default", {}, 4), ("everything", EVERYTHING, 1)])
def test_rendering_is_repeatable_and_as_reviewed(name, values, crds):
    text, manifests = render(**values)
    assert render(**values)[0] == text
    rest = [manifest for manifest in manifests if manifest["kind"] != "CustomResourceDefinition"]
    assert len(manifests) - len(rest) == crds
    rest.sort(
        key=lambda each: (each["kind"], each["metadata"]["name"], each["metadata"].get("namespace", ""))
    )
    assert_matches(Path(__file__).parent / f"golden/{name}.yaml", yaml.safe_dump_all(rest, sort_keys=False))
    assert config_in(manifests).namespaces == values.get("namespaces", [])


def test_the_preview_assumes_the_charts_defaults():
    preview = SidecarDefaults(image="registry.example.com/statecar:12345678")
    sidecar = msgspec.structs.replace(preview, full_image=preview.image_for("full"))
    assert config_in(render()[1]) == Config(name="statecar", namespace="statecar-system", sidecar=sidecar)


@pytest.mark.parametrize(
    ("tag", "full_tag"),
    [("2-full", "2-full"), (f"2@{DIGEST}", "2-full"), (f"2-full@{DIGEST}", f"2-full@{DIGEST}")],
)
def test_the_full_image_is_named_after_any_tag(tag, full_tag):
    sidecar = config_in(
        filter(None, yaml.safe_load_all(helm("template", image=IMAGE | {"tag": tag}).stdout))
    ).sidecar
    assert sidecar.image_for("full") == f"{IMAGE['repository']}:{full_tag}"
    assert sidecar.is_full == (tag == full_tag)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 2}, "replica"),
        ({"namespaces": ["Shop"]}, "namespaces"),
        ({"networkPolicy": {"prometheus": [{"matchLabels": {"app": "prometheus"}}]}}, "matchLabels"),
        ({"certificates": {"leafLifetime": "90d"}}, "leafLifetime"),
        ({"sidecar": {"resources": {"limits": {"memory": "1GB"}}}}, "memory"),
        ({"certificates": {"existingSecret": "a", "certManager": {"issuerRef": {"name": "b"}}}}, "not both"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    done = helm("template", check=False, **values)
    assert done.returncode
    assert named in done.stderr


@pytest.mark.parametrize("values", [{"networkPolicy": POLICIES}, EVERYTHING], ids=["alone", "beside-dapr"])
def test_the_network_policies_allow_what_statecar_needs_and_no_more(values):
    manifests = render(**values)[1]
    policies = [each for each in manifests if each["kind"] == "NetworkPolicy"]
    named = {each["kind"]: each for each in manifests}
    operator_pod = named["Deployment"]["spec"]["template"]
    app_pod, _ = inject(pod_with_both(), config_in(manifests), TRUST)
    operator_pod["metadata"]["namespace"], app_pod["metadata"]["namespace"] = HOME, "shop"
    operator, app, stranger = Peer.of(operator_pod), Peer.of(app_pod), Peer("shop", {"app": "other"})
    needless = [
        (stranger, operator, 9444),
        (stranger, operator, 8080),
        (stranger, app, 9090),
        (PROMETHEUS, app, 3500),
        (operator, stranger, 80),
        (app, stranger, 9444),
    ]
    if "namespaces" in values:
        needless += [(app._replace(namespace="unserved"), operator, 9444), (stranger, operator, 9443)]
    ports = {"hosted": 443, "kubeadm": 6443, "minikube": 8443, "microk8s": 16443}.values()
    needed = [
        call for port in ports for call in required_calls(operator_pod, app_pod, named["Service"], port)
    ]
    assert [call for call in needed if not allows(policies, *call)] == []
    assert [call for call in needless if allows(policies, *call)] == []


def test_no_policy_isolates_an_apps_pods_unless_its_namespace_is_listed():
    policies = [
        each for each in render(networkPolicy={"enabled": True})[1] if each["kind"] == "NetworkPolicy"
    ]
    assert [each["spec"]["podSelector"] for each in policies] == [
        {"matchLabels": {"app.kubernetes.io/name": "statecar-operator"}}
    ]


def test_it_renders_with_the_releases_values_as_reuse_values_gives_them(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "statecar")
    (chart / "values.yaml").write_text(
        run("git", "-C", ROOT, "show", f"{RELEASE}:charts/statecar/values.yaml").stdout
    )
    assert "PriorityClass" not in helm("template", chart=chart).stdout
    text = helm(
        "template",
        chart=chart,
        priorityClass={"create": True},
        networkPolicy={"enabled": True},
        prometheusRule={"enabled": True},
    ).stdout
    assert "value: 1000000\n" in text
    assert "port: 6443" in text
    assert "alert: StatecarStoreDown" in text


def test_the_packaged_chart_stands_alone_and_names_both_images(tmp_path):
    run(ROOT / "scripts/package-chart", "registry.example.com/team/statecar", "1.10", tmp_path)
    text = run("helm", "template", *tmp_path.glob("*.tgz")).stdout
    sidecar = config_in(filter(None, yaml.safe_load_all(text))).sidecar
    assert "name: components.dapr.io" in text
    assert sidecar.image == "registry.example.com/team/statecar:1.10"
    assert sidecar.full_image == sidecar.image + "-full"


def test_lint_passes():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", "--kube-version", "1.34.0", CHART).stdout
