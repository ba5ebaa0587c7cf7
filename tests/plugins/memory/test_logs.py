import pytest

from agentkit.testing import StoreSuite


class TestMemoryStore(StoreSuite):
    @pytest.fixture
    def config(self):
        return {"use": "memory"}
