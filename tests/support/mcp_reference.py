"""Starting the reference MCP servers and the conformance suite, which .ci/tools installs."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.real import missing

# These programs listen on every interface and have no setting for it. A host given to listen() would make
# the bind asynchronous, and the suite reads its port at once, so the step that binds is wrapped instead.
LOOPBACK_ONLY = """
const { Server } = require("node:net");
const bind = Server.prototype._listen2;
if (!bind) throw new Error("this version of Node cannot be kept to loopback");
Server.prototype._listen2 = function (address, port, family, ...rest) {
  bind.call(this, "127.0.0.1", port, 4, ...rest);
  const bound = this.address();
  console.error(`bound ${bound.address}:${bound.port}`);
};
"""


def program(name):
    return shutil.which(name) or missing(f"{name}: run `. .ci/tools`")


def on_loopback(name, folder):
    """The command for a Node program whose servers bind loopback only, and say where on standard error."""
    shim = folder / "loopback.cjs"
    shim.write_text(LOOPBACK_ONLY)
    return [program("node"), "--require", str(shim), program(name)]


@contextlib.contextmanager
def everything_server(mode, folder, port=0):
    """Serve `everything` in the mode `streamableHttp` or `sse`, and yield its URL."""
    command = [*on_loopback("mcp-server-everything", folder), mode]
    log = folder / "everything.log"
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            address = next(line.split()[1] for line in server.stderr if line.startswith("bound "))
            assert address.startswith("127.0.0.1:")
            yield f"http://{address}/{'sse' if mode == 'sse' else 'mcp'}"
        finally:
            server.kill()


def offline_npm_project(folder):
    """Make `npx`, when run in this folder, find the installed servers and never ask a registry."""
    (folder / "node_modules").symlink_to(Path(program("mcp-server-filesystem")).parents[1])
    (folder / "package.json").write_text("{}")
    (folder / ".npmrc").write_text(f"offline=true\nupdate-notifier=false\ncache={folder / 'npm-cache'}\n")


def processes_in(folder):
    """The command lines, by id, of the live processes whose working directory is this folder."""
    if not Path("/proc/self/cwd").exists():
        missing("/proc, to list processes")
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder.resolve():
                found[int(process.name)] = (process / "cmdline").read_text().replace("\0", " ")
    return found
