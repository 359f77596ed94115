import asyncio
import contextlib

import pytest

from statecar_operator.replica import watches
from tests.monitoring import chart
from tests.monitoring.cluster import Api, Operator, http_front
from tests.monitoring.faults import Fleet
from tests.monitoring.prometheus import Prometheus, scrape_configs


@pytest.fixture(scope="module")
def api():
    with pytest.MonkeyPatch.context() as patch:
        # This API server has no watches, so the operator learns of edits by listing.
        patch.setattr(watches.Watches, "_keep_watching", lambda _: asyncio.Event().wait())
        patch.setattr(watches, "RESYNC_SECONDS", 0.3)
        yield Api()


@pytest.fixture(scope="module")
def front_port(api):
    with http_front(api) as port:
        yield port


@pytest.fixture(scope="module")
def fleet(api, front_port, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        operator = Operator(api)
        stack.callback(operator.stop)
        operator.start()
        yield Fleet(stack, tmp_path_factory.mktemp("fleet"), api, operator, front_port)


@pytest.fixture(scope="module")
def prometheus(fleet, front_port, tmp_path_factory):
    front = f"127.0.0.1:{front_port}"
    jobs = [job for each in chart.rendered("PodMonitor") for job in scrape_configs(each, f"http://{front}")]
    jobs.append({"job_name": "dapr-sidecars", "static_configs": [{"targets": [front]}]})
    with Prometheus(tmp_path_factory.mktemp("prometheus"), jobs, chart.rule_file()) as server:
        yield server
