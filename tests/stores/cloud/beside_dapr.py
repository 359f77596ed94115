"""A real daprd on the same emulator as a Statecar client."""

import json

from statecar.errors import Conflict
from tests.stores.cloud.checks import outcome
from tests.support.api import CONFLICT, HttpApi, refused
from tests.support.daprd import Daprd
from tests.support.processes import free_port
from tests.support.sidecar import component

VALUE = '{"n":1.5,"text":"é \\" \\\\"}'.encode()


def daprd_on(harness, folder):
    """Its proxy and its metadata server are a closed loopback port, so its SDKs reach nothing else."""
    closed = f"127.0.0.1:{free_port()}"
    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{closed}")
    env |= {"NO_PROXY": "127.0.0.1", "GCE_METADATA_HOST": closed}
    return Daprd(
        folder, component("store", harness.type, version=harness.version, **harness.metadata), env=env
    )


async def assert_each_reads_the_other(daprd, client):
    """Returns Dapr's API. `client` is of the app `app`."""
    dapr = HttpApi(daprd)
    dapr.put("store", "from dapr", VALUE)
    record = await client.get("from dapr")
    assert json.loads(record.value) == json.loads(VALUE)
    for _ in range(2):  # the second time, with the value that it already has
        await client.save("from dapr", b'["changed"]', etag=(await client.get("from dapr")).etag)
        assert dapr.value("store", "from dapr") == b'["changed"]'
    await client.save("from statecar", VALUE)
    assert json.loads(dapr.value("store", "from statecar")) == json.loads(VALUE)
    return dapr


async def assert_etags_guard_both_ways(dapr, client):
    ours = await client.save("k", b"1")
    theirs = dapr.get("store", "k").etag
    dapr.put("store", "k", b"2", etag=theirs)
    assert await outcome(client.save("k", b"9", etag=ours)) is Conflict
    theirs = dapr.get("store", "k").etag
    await client.save("k", b"3", etag=(await client.get("k")).etag)
    with refused(CONFLICT):
        dapr.put("store", "k", b"9", etag=theirs)
