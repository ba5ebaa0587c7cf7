import shutil
import socket
import subprocess
from urllib.parse import quote

import pytest
import redis

PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")


class Server:
    """A real server on loopback, set up as the README asks."""

    password = "correct/horse@battery"

    def __init__(self, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://:{quote(self.password, safe='')}@127.0.0.1:{self.port}/0"

    def start(self):
        assert PROGRAM, "these tests need valkey-server or redis-server on PATH"
        command = [PROGRAM, "--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", self.password]
        command += ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        log = ""
        for line in self.process.stdout:
            if "Ready to accept connections" in line:
                return
            log += line
        self.kill()
        pytest.fail(f"the server did not start:\n{log}")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def command(self, *words):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*words)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@pytest.fixture
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server
