"""The lock calls of each official SDK."""

import pytest


@pytest.mark.parametrize("store", ["locks", "redis"])
def test_lock_and_unlock(sdk, store, key):
    def call(op, owner):
        return sdk.run(op, store=store, key=key, owner=owner)

    assert [call("lock", owner) for owner in ("ann", "bob", "ann")] == [True, False, False]
    assert [call("unlock", owner) for owner in ("bob", "ann", "ann")] == [2, 0, 1]
    assert call("lock", "bob") is True
