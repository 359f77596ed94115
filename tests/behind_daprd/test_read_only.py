import contextlib

from tests.support.api import HttpApi, Item, refused
from tests.support.behind_daprd import DaprdWithStatecar, statecar_component
from tests.support.daprd import needs_daprd


@needs_daprd
def test_daprd_passes_on_the_refusal_and_its_reason(tmp_path):
    store = statecar_component("orders", "state.in-memory", readOnly="true")
    with DaprdWithStatecar(tmp_path, store) as daprd, contextlib.closing(HttpApi(daprd)) as api:
        for write, status in ((api.save, 403), (api.transact, 500)):
            with refused([status], mentioning="STORE_READ_ONLY"):
                write("orders", [Item("a", b"1"), Item("b", b"1")])
        with refused([403], mentioning="STORE_READ_ONLY"):
            api.delete("orders", Item("a"))
        assert api.value("orders", "a") is None
