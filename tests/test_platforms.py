"""The Windows paths, as far as they can be taken on POSIX: with what Windows lacks hidden from Python."""

import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, ctypes, importlib, os, pkgutil, select, signal, sys
from importlib.metadata import distribution
from pathlib import Path
from unittest.mock import Mock

# These run as scripts: one only on POSIX, and the other as it is imported.
SCRIPTS = {"agentkit.authoring.supervisor", "agentkit.__main__"}
POSIX_MODULES = "fcntl grp pty pwd readline resource termios tty"
POSIX_NAMES = {
    os: "O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK WNOHANG chown fchmod fchown fdatasync fork geteuid "
    "getgid getpgid getuid killpg mkfifo pread pwrite set_blocking setsid sysconf ttyname uname",
    select: "POLLIN epoll poll",
    signal: "SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 alarm pthread_sigmask",
}

def import_everything():
    found = {each.module.partition(".")[0] for each in distribution("agentkit-builder").entry_points}
    assert {"agentkit", "agentkit_files", "agentkit_temporal"} <= found
    for name in found:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if module.name not in SCRIPTS:
                importlib.import_module(module.name)

async def work(folder):
    import agentkit
    from agentkit.testing import ScriptedModel

    folder.mkdir()
    (folder / "a.txt").write_text("old")
    write = ScriptedModel.call("write_file", path="a.txt", content="new")
    model = ScriptedModel(write, ScriptedModel.call("read_file", path="a.txt"), "Done.")
    builder = agentkit.AgentBuilder("a").with_model(model).with_toolset("files", root=folder, write=True)
    builder.with_store("sqlite", path=folder / "state.db")
    os.environ["AGENTKIT_DATA"] = str(folder / "data")
    async with builder.with_audit(directory=folder / "journals").build() as agent:
        result = await agent.run("Go.", conversation="c")
    assert "new" in result.messages[4].parts[0].content
    assert (folder / "a.txt").read_text() == "new"
    assert [each.stat().st_size > 0 for each in (folder / "journals").glob("*.jsonl")] == [True]

# Other people's modules load first, as themselves. Then ours load again.
loop = asyncio.new_event_loop()
import_everything()
loop.run_until_complete(work(Path("posix").absolute()))
for name in [name for name in sys.modules if name.startswith("agentkit")]:
    del sys.modules[name]
sys.modules.update(dict.fromkeys(POSIX_MODULES.split()))
for module, names in POSIX_NAMES.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.platform, os.O_BINARY, os.supports_dir_fd = "win32", 0, set()
ctypes.WinDLL, asyncio.windows_utils = Mock(), Mock()
keys = sys.modules["msvcrt"] = Mock(kbhit=Mock(side_effect=[True, True, False]))

import_everything()
loop.run_until_complete(work(Path("windows").absolute()))

from agentkit.authoring import drop_typed_input, os_user

drop_typed_input()
assert keys.getwch.call_count == 2
os.environ["LOGNAME"] = "ada"
assert os_user() == "ada"
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is nothing to hide")
def test_everything_imports_and_an_audited_run_edits_a_file_without_posix_names(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
