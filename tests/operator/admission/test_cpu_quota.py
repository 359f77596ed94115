import asyncio

import pytest

from statecar_operator.admission import cpu_quota
from statecar_operator.admission.cpu_quota import CpuQuota
from statecar_operator.injection.containers import statecar_in
from statecar_operator.injection.pod import inject
from statecar_operator.kube.client import ApiError
from tests.operator.fake_api import FakeApi
from tests.operator.samples import CONFIG, TRUST, annotated_pod

LIMITS = {"limits": {"cpu": "100m"}}
APP = {"name": "app", "resources": LIMITS}
CPU_QUOTA = ("resourcequotas", {"hard": {"limits.cpu": "4"}})


async def limit_given(api, annotations=None, **spec):
    pod, _ = inject(annotated_pod(annotations, **{"containers": [APP]} | spec), CONFIG, TRUST)
    await CpuQuota(api, "500m").satisfy("shop", pod["spec"])
    return statecar_in(pod["spec"])["resources"]["limits"].get("cpu")


def holding(*objects):
    api = FakeApi()
    for plural, spec in objects:
        api.put(plural, {"metadata": {"name": "it"}, "spec": spec})
    return api


@pytest.mark.parametrize(
    ("objects", "annotations", "limit"),
    [
        ([], {}, None),
        ([("resourcequotas", {"hard": {"requests.cpu": "4"}})], {}, None),
        ([CPU_QUOTA], {}, "500m"),
        ([CPU_QUOTA], {"sidecar-cpu-limit": "200m"}, "200m"),
        ([CPU_QUOTA], {"sidecar-cpu-request": "2"}, "2"),
        ([CPU_QUOTA, ("limitranges", {"limits": [{"default": {"cpu": "200m"}}]})], {}, None),
        ([CPU_QUOTA, ("limitranges", {"limits": [{"default": {"memory": "1Gi"}}]})], {}, "500m"),
    ],
)
async def test_a_sidecar_gets_a_limit_only_where_the_pod_would_be_refused(objects, annotations, limit):
    assert await limit_given(holding(*objects), annotations) == limit


@pytest.mark.parametrize("spec", [{"containers": [APP, {"name": "other"}]}, {"resources": LIMITS}])
async def test_no_lookup_is_made_where_a_limit_could_not_help(spec):
    assert await limit_given(None, **spec) is None


async def test_a_failed_lookup_admits_the_pod_as_it_is():
    class Down:
        async def list(self, url):
            raise ApiError(403, "Forbidden")

    assert await limit_given(Down()) is None


async def test_a_silent_api_server_does_not_stop_admission(monkeypatch):
    class Silent:
        async def list(self, url):
            await asyncio.Event().wait()

    monkeypatch.setattr(cpu_quota, "LOOKUP_SECONDS", 0.01)
    assert await limit_given(Silent()) is None
