"""The conformance suite, for Statecar's own drivers and for other packages' drivers."""

import pytest

pytest.register_assert_rewrite(
    "statecar.testing.conformance",
    "statecar.testing.harness",
    "statecar.testing.locks",
    "statecar.testing.queries",
    "statecar.testing.updates",
)
