import pytest


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path_factory, monkeypatch):
    """No test reads or writes the keys and conversations of whoever runs it."""
    monkeypatch.setenv("AGENTKIT_DATA", str(tmp_path_factory.mktemp("data")))
    monkeypatch.delenv("AGENTKIT_DEBUG", raising=False)
