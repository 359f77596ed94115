"""An operator in an image that lacks the clouds' clients."""

import asyncio
import json
import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace

from statecar import extras
from statecar.secret_stores.catalog import REMOTE_TYPES
from statecar.stores import catalog
from statecar_operator.admission.warnings import Warnings
from statecar_operator.components.directory import Directory
from statecar_operator.injection.containers import statecar_in
from statecar_operator.injection.pod import inject
from statecar_operator.names import CONFIG_VARIABLE, OPERATOR_SELECTOR
from statecar_operator.replica import upgrade_hold
from statecar_operator.status.condition import compute_status
from statecar_operator.streams.summary import SidecarSummary
from tests.operator.fake_api import FakeApi
from tests.operator.samples import CONFIG, TRUST, annotated_pod, until

FIX = "statecar.io/sidecar-image: full"


def component(kind, **items):
    metadata = [{"name": name, "value": value} for name, value in items.items()]
    return {"kind": "Component", "metadata": {"name": "it"}, "spec": {"type": kind, "metadata": metadata}}


DYNAMODB = component("state.aws.dynamodb", table="state", region="eu-west-1")
REDIS = component("state.redis", redisHost="redis:6379")


@pytest.fixture(autouse=True)
def default_image(monkeypatch):
    monkeypatch.setitem(extras.MODULES, "aws", "not_installed")
    monkeypatch.setitem(extras.MODULES, "azure", "not_installed.identity")


def warnings_of_the_image(before, after, *, beside_dapr=False, running=()):
    summary = SidecarSummary({"shop": dict.fromkeys(running, 1)})
    warnings = Warnings(Directory(FakeApi()), lambda: [summary], beside_dapr=beside_dapr)
    return [each.partition(" ")[0] for each in warnings.on_change("shop", before, after) if FIX in each]


async def directory_of(manifest):
    api = FakeApi()
    api.put("components", manifest)
    directory = Directory(api)
    await directory.resync("")
    await directory.resolved("")
    return directory


def test_every_extra_of_a_store_can_be_looked_for_and_is_in_the_full_image():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    groups = [project["optional-dependencies"][name][0] for name in ("standard", "full")]
    in_full = {name for group in groups for name in group.removeprefix("statecar[")[:-1].split(",")}
    used = {spec.extra for spec in (*catalog.built_in(), *REMOTE_TYPES.values())} - {""}
    assert used <= extras.MODULES.keys() <= in_full


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (DYNAMODB, ["state.aws.dynamodb"]),
        (component("state.statecar", storeType="state.azure.cosmosdb"), ["state.azure.cosmosdb"]),
        (component("state.redis", useentraid="true"), ["useEntraID"]),
        (component("lock.redis", useAWSIAM="true"), ["useAWSIAM"]),
        (component("secretstores.azure.keyvault"), ["secretstores.azure.keyvault"]),
        (component("state.redis", useAWSIAM="false"), []),
        (component("state.unknown"), []),
        (component("pubsub.aws.snssqs"), []),
        ({"kind": "Component", "metadata": {"name": "it"}, "spec": "state.aws.s3", "scopes": 3}, []),
    ],
)
def test_apply_warns_of_what_needs_the_full_image(manifest, named):
    assert warnings_of_the_image(None, manifest) == named


def test_apply_warns_only_when_the_need_reaches_an_app():
    assert not warnings_of_the_image(DYNAMODB, DYNAMODB)
    assert warnings_of_the_image(REDIS, DYNAMODB)
    assert warnings_of_the_image(DYNAMODB | {"scopes": ["a"]}, DYNAMODB | {"scopes": ["a", "b"]})
    assert not warnings_of_the_image(None, DYNAMODB, beside_dapr=True)
    assert warnings_of_the_image(None, DYNAMODB, beside_dapr=True, running=["orders"])


@pytest.mark.parametrize(("manifest", "says"), [(DYNAMODB, True), (REDIS, False)])
async def test_the_status_says_so_before_any_pod_runs(manifest, says):
    status, _ = compute_status((await directory_of(manifest)).entry(("shop", "it")), {}, [])
    assert (status.reason, FIX in status.message) == ("Valid", says)


@pytest.mark.parametrize("written", ["full", "Full", " FULL\n"])
def test_the_annotation_names_the_full_image_of_the_installed_version(written):
    pod, _ = inject(annotated_pod({"statecar.io/sidecar-image": written}), CONFIG, TRUST)
    assert statecar_in(pod["spec"])["image"] == "registry.example.com/statecar:1-full"


FIRST_RELEASE = {"image": "statecar:0"}
DEFAULT = {"image": "statecar:1", "fullImage": "statecar:1-full"}
FULL = DEFAULT | {"image": "statecar:1-full"}


class Pods:
    """One unready replica with these defaults for sidecars, and one pod of an app."""

    def __init__(self, sidecar, annotations=None, phase="Running"):
        config = {"name": "statecar", "namespace": "home", "sidecar": sidecar}
        container = {"env": [{"name": CONFIG_VARIABLE, "value": json.dumps(config)}]}
        self.replicas = [{"metadata": {}, "spec": {"containers": [container]}, "status": {"phase": phase}}]
        self.app, _ = inject(annotated_pod(annotations), CONFIG, TRUST)
        self.app["metadata"]["name"] = "web-0"
        self.lists = 0

    async def list(self, url, labels):
        self.lists += 1
        return self.replicas if labels == OPERATOR_SELECTOR else [self.app], 1


@pytest.mark.parametrize(
    ("pods", "named"),
    [
        (Pods(FIRST_RELEASE, {"statecar.io/sidecar-image": "full"}), "shop/it (state.aws.dynamodb): build"),
        (Pods(FULL), "shop/it (state.aws.dynamodb) in the pod web-0: annotate"),
        (Pods({"image": "all:1", "fullImage": "all:1"}), "in the pod web-0"),
    ],
)
async def test_an_upgrade_that_takes_a_driver_away_is_held(pods, named, monkeypatch, caplog):
    monkeypatch.setattr(upgrade_hold, "POLL_SECONDS", 0.001)
    holding = asyncio.create_task(upgrade_hold.hold_upgrade(pods, CONFIG, await directory_of(DYNAMODB)))
    await until(lambda: pods.lists > 4 or holding.done())
    assert not holding.done()
    assert caplog.text.count(named) == 1
    pods.replicas = []
    await holding


@pytest.mark.parametrize(
    ("manifest", "pods", "own_image"),
    [
        (REDIS, Pods(FIRST_RELEASE), "statecar:2"),
        (DYNAMODB, Pods(FIRST_RELEASE, phase="Failed"), "statecar:2"),
        (DYNAMODB, Pods(DEFAULT), "statecar:2"),
        (DYNAMODB, Pods(FULL, {"statecar.io/sidecar-image": "full"}), "statecar:2"),
        (DYNAMODB | {"scopes": ["another"]}, Pods(FULL), "statecar:2"),
        (DYNAMODB, Pods(FULL), "statecar:2-full"),
    ],
)
async def test_nothing_else_keeps_a_replica_from_starting(manifest, pods, own_image, caplog):
    config = replace(CONFIG, sidecar=replace(CONFIG.sidecar, image=own_image))
    async with asyncio.timeout(60):
        await upgrade_hold.hold_upgrade(pods, config, await directory_of(manifest))
    assert "held" not in caplog.text
