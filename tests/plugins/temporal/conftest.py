import os

import pytest

from tests.support.temporal import Fleet, running_temporal


@pytest.fixture(scope="session")
def temporal_address():
    with running_temporal() as address:
        yield address


@pytest.fixture
def fleet(tmp_path, temporal_address, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    with Fleet(tmp_path, temporal_address) as fleet:
        yield fleet
