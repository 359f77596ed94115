"""A `state.statecar` Component defines the store that its `storeType` names."""

import pytest

from statecar.components.definitions.component import define
from tests.support.sidecar import component


class NoSecrets:
    def environment(self, name):
        return None


def defined(*arguments, **metadata):
    return define(component("db", *arguments, **metadata), NoSecrets(), generation=1, revision=1)


def test_it_is_the_same_definition_as_the_plain_type():
    wrapped = defined("state.statecar", storeType="state.postgresql", storeVersion="v2", host="h")
    assert wrapped == defined("state.postgresql", version="v2", host="h")
    assert defined("State.Statecar", StoreType=" state.redis ") == defined("state.redis")


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({}, "add the metadata storeType"),
        ({"storeType": "state.statecar"}, "add the metadata storeType"),
        ({"storeType": {"envRef": "TYPE"}}, "as plain values"),
        ({"storeType": "state.postgresql", "version": "v2"}, "in the metadata storeVersion"),
    ],
)
def test_a_slip_names_its_fix(fields, advice):
    assert advice in defined("state.statecar", **fields).problem.message
