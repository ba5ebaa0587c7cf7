import pytest

from agentkit.testing import StoreSuite
from tests.support.durability import DurabilitySuite


class OnSqlite:
    @pytest.fixture
    def config(self, tmp_path):
        return {"use": "sqlite", "path": tmp_path / "new" / "s.db"}


class TestContract(OnSqlite, StoreSuite):
    pass


class TestDurability(OnSqlite, DurabilitySuite):
    preload = ("agentkit_sqlite",)
