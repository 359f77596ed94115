import pytest

from statecar.testing.conformance import StoreConformance
from statecar.testing.harness import Harness


class TestFiles(StoreConformance):
    @pytest.fixture
    def harness(self, tmp_path):
        return Harness(type="state.files", metadata={"folder": str(tmp_path)}, expiry_slack=0.1)
