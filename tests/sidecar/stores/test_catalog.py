"""What a Component is told when Statecar has no such type."""

import pytest

from statecar.errors import Misconfigured
from statecar.stores import catalog
from statecar.stores.dapr_types import LACKING
from statecar.stores.drivers import pluggable


def refusal(store_type):
    with pytest.raises(Misconfigured) as caught:
        catalog.find(store_type, "v1")
    assert caught.value.cause == "UnknownType"
    return str(caught.value)


@pytest.fixture(autouse=True)
def _no_sockets(monkeypatch, tmp_path):
    monkeypatch.setenv(pluggable.FOLDER_VARIABLE, str(tmp_path))


@pytest.mark.parametrize("store_type", LACKING)
def test_a_type_that_only_dapr_has_is_called_so(store_type):
    message = refusal(store_type)
    assert f"Dapr's store for {LACKING[store_type]}, which Statecar does not have" in message
    assert message.count("state.") == 1
    assert not catalog.may_be_pluggable(store_type)


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("state.reddis", "did you mean state.redis?"),
        ("redis", "did you mean state.redis?"),
        ("state.dynamodb", "did you mean state.aws.dynamodb?"),
        ("state.azure.tablestorge", "did you mean state.azure.tablestorage?"),
        ("state.sqlservr", "state.sqlserver is Dapr's store for SQL Server"),
        ("state.../x", "use one of"),
    ],
)
def test_a_slip_is_not_taken_for_a_pluggable_store(written, advice):
    assert advice in refusal(written)
    assert not catalog.may_be_pluggable(written)


def test_any_other_type_names_the_socket_that_would_give_it(monkeypatch, tmp_path):
    monkeypatch.delenv(pluggable.FOLDER_VARIABLE)
    monkeypatch.setattr(pluggable, "folder", lambda: str(tmp_path))
    assert f"{tmp_path}/ledger.sock" in refusal("state.ledger")
    assert catalog.may_be_pluggable("state.ledger")
