import pytest

from agentkit.testing import StoreSuite
from tests.support.durability import DurabilitySuite


class TestSqlite(StoreSuite, DurabilitySuite):
    preload = ("agentkit_sqlite",)

    @pytest.fixture
    def config(self, tmp_path):
        return {"use": "sqlite", "path": tmp_path / "new" / "s.db"}
