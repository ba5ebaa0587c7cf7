"""A real PostgreSQL on loopback, which tests may restart and crash.

with running_postgres() as server:
    config = {"use": "postgres", "url": server.url}

Every method blocks: from async code, use `asyncio.to_thread`.
"""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.real import missing


class Postgres:
    user = "agentkit"
    password = "pg-test-p4ssw0rd"

    def __init__(self, programs, folder):
        self._programs, self._folder, self._data = programs, folder, folder / "data"
        self._owner = {}
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/postgres"

    @property
    def running(self):
        return (self._data / "postmaster.pid").exists()

    def create(self):
        self._data.mkdir(mode=0o700)
        if os.geteuid() == 0:
            self._leave_root()
        (self._folder / "password").write_text(self.password)
        (self._folder / "password").chmod(0o644)
        options = ("--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync", "--pwfile=password")
        self._run("initdb", "-D", self._data, "-U", self.user, *options)
        with open(self._data / "postgresql.conf", "a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n"
                "max_connections = 200\nshared_buffers = 32MB\nrecovery_init_sync_method = syncfs\n"
            )

    def start(self):
        """Returns once it takes connections. The port never changes."""
        self._run("pg_ctl", "-D", self._data, "-l", self._data / "server.log", "-w", "start")

    def stop(self, mode="fast"):
        if self.running:
            self._run("pg_ctl", "-D", self._data, "-m", mode, "-w", "stop")

    def crash(self):
        """End it with no checkpoint, so that `start()` has to recover from the WAL."""
        self.stop("immediate")

    def restart(self):
        self.stop()
        self.start()

    def sql(self, script, database="postgres"):
        """Run a script in psql, and return what it prints."""
        target = ("-h", "127.0.0.1", "-p", self.port, "-U", self.user, "-d", database)
        return self._run("psql", *target, "-XqAt", "-v", "ON_ERROR_STOP=1", script=script).strip()

    def _leave_root(self):
        """PostgreSQL refuses root, and `nobody` may not be able to reach the installation: give it a copy."""
        import pwd

        nobody = pwd.getpwnam("nobody")
        self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._folder.chmod(0o755)
        os.chown(self._data, nobody.pw_uid, nobody.pw_gid)
        copy = self._folder / "installation"
        for part in ("bin", "lib", "share"):
            shutil.copytree(self._programs.parent / part, copy / part, symlinks=True, copy_function=_link)
        for program in ("initdb", "pg_ctl", "postgres"):
            _relocate(copy / "bin" / program, self._programs.parent, copy)
        self._programs = copy / "bin"

    def _run(self, program, *arguments, script=""):
        env = {"PATH": os.defpath, "PGPASSWORD": self.password, "PGCLIENTENCODING": "UTF8"}
        done = subprocess.run(
            [self._programs / program, *map(str, arguments)],
            input=script,
            capture_output=True,
            encoding="utf-8",
            cwd=self._folder,
            timeout=100,
            env=env,
            **self._owner,
        )
        if done.returncode:
            log = self._data / "server.log"
            raise RuntimeError(f"{program}: {done.stderr}\n{log.read_text()[-2000:] if log.exists() else ''}")
        return done.stdout


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _relocate(program, old, new):
    """conda writes the installation's path into a program, padded with NULs. Write the copy's there."""
    old, new = os.fsencode(old), os.fsencode(new)

    def moved(found):
        text = found[0].rstrip(b"\0").replace(old, new)
        assert len(text) < len(found[0]), "the temporary folder's path is too long"
        return text.ljust(len(found[0]), b"\0")

    data = re.sub(re.escape(old) + rb"[^\0]*\0+", moved, program.read_bytes())
    program.unlink()  # It may be a hard link to the original.
    program.write_bytes(data)
    program.chmod(0o755)


@contextlib.contextmanager
def running_postgres():
    programs = os.environ.get("AGENTKIT_TEST_POSTGRES_BIN")
    if not programs or not Path(programs, "initdb").exists():
        missing("PostgreSQL with pgvector: set AGENTKIT_TEST_POSTGRES_BIN, as .ci/tools does")
    with tempfile.TemporaryDirectory(prefix="agentkit-postgres-") as folder:
        server = Postgres(Path(programs), Path(folder))
        try:
            server.create()
            server.start()
            yield server
        finally:
            server.crash()
