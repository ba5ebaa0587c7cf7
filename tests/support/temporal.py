"""A real Temporal server on loopback, and workers in processes of their own."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.command import COMMAND
from tests.support.real import missing

SHOP = Path(__file__).parents[1] / "plugins" / "temporal" / "shop.py"
SECRET = "model-key-6f1d2c9b7a"


def _environment(**more):
    """Temporal's own variables could send a test to someone's real server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")} | more


def until(condition, seconds=60):
    """For what only another process can bring about."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def running_temporal():
    """Yields its HOST:PORT."""
    program = shutil.which("temporal") or missing(
        "the Temporal CLI: put `temporal` on PATH, as .ci/tools does"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="agentkit-temporal-") as folder:
        log = Path(folder, "log")
        words = ["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        env = _environment(HOME=folder, XDG_CONFIG_HOME=folder, TEMPORAL_VERSION_CHECK_DISABLED="1")
        with log.open("w") as output:
            server = subprocess.Popen([program, *words], stdout=output, stderr=output, env=env)
        try:
            until(lambda: server.poll() is not None or f":{port}" in log.read_text())
            assert server.poll() is None, log.read_text()
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()
            server.wait()


class Fleet:
    """A config file for shop.py in `folder`, and its workers. Only they have the model's key."""

    def __init__(self, folder, address):
        self.folder, self.address, self.file = folder, address, folder / "agent.json"
        self.name = f"shop-{os.urandom(4).hex()}"
        self.workers = []
        shutil.copy(SHOP, folder)
        self.write()

    def member(self, **keys):
        return {
            "model": "script:any",
            "providers": {"script": {"api_key": "${SHOP_KEY}"}},
            "tools": ["shop:charge", "shop:refund", "shop:hold"],
            "limits": {"retries": 0},
        } | keys

    def write(self, **keys):
        config = {"name": self.name, "plugins": {"script": "shop"}, "audit": True}
        config["store"] = {"use": "sqlite", "path": "state.db"}
        config |= keys if "agents" in keys else self.member(**keys)
        self.file.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))

    def start(self, *words, wait=True):
        log = self.folder / f"worker-{len(self.workers)}.log"
        command = [*COMMAND, "worker", str(self.file), "--temporal", self.address, *map(str, words)]
        with log.open("w") as output:
            worker = subprocess.Popen(
                command, stdout=output, stderr=output, env=_environment(SHOP_KEY=SECRET)
            )
        worker.log = log
        self.workers.append(worker)
        return self.ready(worker) if wait else worker

    def ready(self, worker):
        until(lambda: worker.poll() is not None or "Serving" in worker.log.read_text())
        assert worker.poll() is None, worker.log.read_text()
        return worker

    def lines(self, name="effects"):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def release(self, name):
        (self.folder / f"released-{name}").touch()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for worker in self.workers:
            worker.kill()
            worker.wait()
