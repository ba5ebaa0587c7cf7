import pytest

from agentkit.testing import MemorySuite, StoreSuite
from tests.plugins.postgres.embedding import embedding

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("postgres-suites")]


class TestStore(StoreSuite):
    @pytest.fixture
    def config(self, config):
        return config


class TestKeywordMemory(MemorySuite):
    @pytest.fixture
    def config(self, config, server):
        return config | {"url": server.url}

    @pytest.fixture
    def mode(self):
        return None


class TestVectorMemory(MemorySuite):
    @pytest.fixture
    def config(self, config):
        return config | {"embedder": "fake:256"}

    @pytest.fixture(params=["keyword", "vector", "hybrid"])
    def mode(self, request):
        return request.param

    @pytest.fixture
    def builder(self):
        return embedding()
