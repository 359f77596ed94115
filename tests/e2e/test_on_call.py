"""What the person on call can do and see: stop writes, and find a database that can lose state."""

import pytest

from tests.e2e.apps import Shop, pod, redis_spec
from tests.e2e.cluster import eventually, plugin


@pytest.fixture(scope="module")
def shop(installed):
    with Shop(installed, "on-call") as shop:
        yield shop


@pytest.fixture(scope="module")
def apps(shop):
    reader = pod("reader")
    reader["metadata"]["annotations"]["statecar.io/read-only"] = "true"
    return shop.run(pod("writer"), reader)


def test_one_app_is_read_only_and_then_the_component(shop, apps):
    writer, reader = apps
    assert (writer.save("k", 1), reader.save("k", 2), reader.get("k")) == (204, 403, (200, "1"))
    shop.edit(redis_spec(readOnly="true"))
    eventually(lambda: "It is read-only." in shop.status("Serving", serving=2)["message"], "the status")
    assert writer.save("k", 3) == 403
    shop.edit(redis_spec())
    eventually(lambda: writer.save("k", 4) == 204, "writes again")


def test_the_plugin_names_a_redis_that_evicts_and_no_sidecar_of_this_version(shop, apps):
    def reasons():
        return {concern["reason"] for concern in plugin("status", "-n", shop.namespace)[1]["concerns"]}

    shop.redis("config", "set", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    eventually(lambda: "Eviction" in reasons(), "the warning")
    assert reasons() <= {"Eviction", "NoPersistence"}
    findings = plugin("check")[1]["findings"]
    assert {each["result"] for each in findings if "allkeys-lru" in each["message"]} == {"warning"}
