"""Which pods the operator names as writers that do not read the keyspace record."""

from types import SimpleNamespace

import pytest

from statecar_operator.components.directory import Directory
from statecar_operator.kube.client import ApiError
from statecar_operator.names import BEHIND_DAPR_LABEL, INJECTED_LABEL
from statecar_operator.streams import writer_survey
from statecar_operator.streams.summary import SidecarSummary
from tests.operator.fake_api import FakeApi
from tests.operator.samples import password_secret, redis_component

BEHIND = {INJECTED_LABEL: "true", BEHIND_DAPR_LABEL: "true"}


def pod(app_id, labels):
    return {
        "metadata": {
            "namespace": "shop",
            "name": "one",
            "uid": "1",
            "labels": {"dapr.io/app-id": app_id, **labels},
        }
    }


async def surveyed(pods, summaries, scopes=(), **metadata):
    api, component = FakeApi(), redis_component()
    component["scopes"] = list(scopes)
    component["spec"]["metadata"] += [{"name": name, "value": value} for name, value in metadata.items()]
    if "storeType" in metadata:
        component["spec"]["type"] = "state.statecar"
    api.put("secrets", password_secret("first"))
    api.put("components", component)
    await (directory := Directory(api)).resync("")

    async def list_pods(*_):
        return pods, 1

    survey = writer_survey.WriterSurvey(SimpleNamespace(list=list_pods), [""], directory, lambda: summaries)

    async def objection():
        await survey.look()
        return directory.view("shop", "orders").stores["statestore"].outside_writer

    return objection


@pytest.mark.parametrize(
    ("other", "component", "expected"),
    [
        (pod("orders", {}), {}, "has only daprd"),
        (pod("orders", {INJECTED_LABEL: "true"}), {}, None),
        (pod("orders", BEHIND), {}, "drives this store itself"),
        (pod("orders", BEHIND), {"storeType": "state.redis"}, None),
        (pod("carts", {}), {}, None),
        (pod("carts", {}), {"keyPrefix": "name"}, "has only daprd"),
        (pod("carts", {}), {"keyPrefix": "name", "scopes": ["orders"]}, None),
    ],
)
async def test_a_daprd_counts_if_it_can_write_the_same_keys_by_itself(other, component, expected):
    said = await (await surveyed([other], [], **component))()
    assert (said.startswith("the pod one ") and expected in said) if expected else not said


async def test_an_earlier_sidecar_counts_until_its_pod_has_gone(monkeypatch):
    monkeypatch.setattr(writer_survey, "CLOSE_SECONDS", 0)
    pods = [pod("orders", {INJECTED_LABEL: "true"})]
    summaries = [SidecarSummary(earlier_sidecars=[("shop", "1", "one", "orders")])]
    objection = await surveyed(pods, summaries, moveTo="next")
    assert "earlier version" in await objection()
    summaries.clear()
    assert "earlier version" in await objection()
    pods.clear()
    assert await objection() == ""


@pytest.mark.parametrize("need", ["indexes", "moveTo"])
@pytest.mark.parametrize(
    ("pods", "expected"), [([pod("orders", {})], "has only daprd"), (None, "cannot list the pods"), ([], "")]
)
async def test_an_edit_that_needs_every_writer_leaves_with_the_objection(monkeypatch, need, pods, expected):
    async def list_pods(*_):
        if pods is None:
            raise ApiError(500, "GET /pods: 500 Internal Server Error")
        return pods, 1

    def objection():
        return directory.view("shop", "orders").stores["statestore"].outside_writer

    monkeypatch.setattr(writer_survey, "CLOSE_SECONDS", 0)
    api, component = FakeApi(), redis_component()
    directory = Directory(api)
    survey = writer_survey.WriterSurvey(SimpleNamespace(list=list_pods), [""], directory, list)
    api.put("secrets", password_secret("first"))
    api.put("components", component)
    await directory.resync("")
    component["spec"]["metadata"] += [{"name": need, "value": "next"}]
    api.put("components", component)
    await directory.resync("")
    assert (expected in objection(), bool(objection())) == (True, bool(expected))
    pods = []
    await survey.look()
    assert objection() == ""
