import signal

import pytest

# A shell's background job ignores Ctrl-C, and so would the programs that tests start and interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path_factory, monkeypatch):
    """No test reads or writes the keys and conversations of whoever runs it."""
    monkeypatch.setenv("AGENTKIT_DATA", str(tmp_path_factory.mktemp("data")))
    monkeypatch.delenv("AGENTKIT_DEBUG", raising=False)
