import pytest

from agentkit.testing import MemorySuite, StoreSuite


class OnDisk:
    @pytest.fixture
    def config(self, tmp_path):
        return {"use": "lance", "path": str(tmp_path / "data")}


class InMemory:
    @pytest.fixture
    def config(self):
        return {"use": "lance"}


class TestStoreOnDisk(OnDisk, StoreSuite):
    pass


class TestStoreInMemory(InMemory, StoreSuite):
    pass


class TestMemoryOnDisk(OnDisk, MemorySuite):
    pass


class TestMemoryInMemory(InMemory, MemorySuite):
    pass
