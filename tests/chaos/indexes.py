"""Whether the indexes agree with the values once a run is over."""

from tests.chaos.checks import Finding
from tests.chaos.workload import STORE
from tests.support.processes import wait_until

INDEXES = "write; balance,write; $key"
_SORTS = (["write"], ["balance", "write"])


def wait_until_ready(sidecar):
    wait_until(lambda: _are_ready(sidecar), 120, "the indexes being ready")


def out_of_step(sidecar, keys):
    """Blocks. A write with an unknown outcome can still land, so it waits for two equal readings."""
    while True:
        wait_until_ready(sidecar)
        values = _values(sidecar, keys)
        found = {",".join(sort): _sorted_keys(sidecar, sort) for sort in _SORTS}
        found["$key"] = _listed_keys(sidecar)
        if values == _values(sidecar, keys) and _are_ready(sidecar):
            break
    expected = {",".join(sort): sorted(values, key=_place(values, sort)) for sort in _SORTS}
    expected["$key"] = sorted(values)
    return [Finding("an index is out of step", name) for name in found if found[name] != expected[name]]


def _are_ready(sidecar):
    return {index["phase"] for index in sidecar.health(STORE).get("indexes", ())} == {"Ready"}


def _place(values, sort):
    return lambda key: (*(values[key][path] for path in sort), key)


def _values(sidecar, keys):
    items = []
    for start in range(0, len(keys), 1000):
        reply = sidecar.http.post(f"/v1.0/state/{STORE}/bulk", json={"keys": keys[start : start + 1000]})
        items += reply.raise_for_status().json()
    return {item["key"]: item["data"] for item in items if item.get("data")}


def _sorted_keys(sidecar, sort):
    keys, page = [], {"limit": 20}
    while page.get("token", "first"):
        query = {
            "filter": {"GT": {sort[0]: -(2**62)}},
            "sort": [{"key": path} for path in sort],
            "page": page,
        }
        reply = sidecar.http.post(f"/v1.0-alpha1/state/{STORE}/query", json=query).raise_for_status().json()
        keys += [row["key"] for row in reply["results"]]
        page["token"] = reply.get("token")
    return keys


def _listed_keys(sidecar):
    keys, query = [], {"start": " "}
    while query.get("token", "first"):
        reply = sidecar.http.get(f"/statecar/v1/{STORE}/keys", params=query).raise_for_status().json()
        keys += reply["keys"]
        query["token"] = reply.get("token")
    return keys
