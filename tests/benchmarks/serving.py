"""What the server costs, on Linux: `python -m tests.benchmarks.serving [cpu] [streams] [flat] [bodies] [limits]`."""

import asyncio
import collections
import contextlib
import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp
from aiohttp.test_utils import unused_port

from tests.benchmarks import environments

HERE = Path(__file__).parent
MEMORY_CAP = 2**31
_numbers = itertools.count()


class Served:
    """A server's process, and a client for it."""

    def __init__(self, library, process, http):
        self.library, self.process, self.http = library, process, http

    @property
    def cpu(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory(self, name="VmRSS"):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024

    def post(self, prompt, user="u"):
        id = str(next(_numbers))
        if self.library == "agno":
            return self.http.post("/agents/a/runs", data={"message": prompt, "stream": "true"})
        body = {"threadId": id, "runId": id, "state": {}, "tools": [], "context": [], "forwardedProps": {}}
        body["messages"] = [{"id": "m", "role": "user", "content": prompt}]
        return self.http.post("/ag-ui", json=body, headers={"authorization": user})

    def ask(self, method, path, user, **options):
        return self.http.request(
            method, f"/api/conversations/{path}", headers={"authorization": user}, **options
        )

    async def runs(self, count):
        async def client():
            for _ in range(count // 10):
                async with self.post("tools 1") as response:
                    text = await response.text()
                assert "result" in text and ("RUN_FINISHED" in text or "RunCompleted" in text), text

        await asyncio.gather(*(client() for _ in range(10)))


@contextlib.asynccontextmanager
async def served(library, url, *store):
    python = (
        sys.executable
        if library == "agentkit"
        else environments.prepare(f"{library}-served", environments.CACHE)
    )
    port = unused_port()
    with subprocess.Popen([python, "-I", HERE / "served.py", library, url, str(port), *store]) as process:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        try:
            # uvicorn closes a connection that has been idle for 5 seconds, also as a request sets out on it.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector) as http:
                while True:
                    assert process.poll() is None, f"{library} did not start"
                    with contextlib.suppress(aiohttp.ClientError):
                        (await http.get("/healthz")).release()
                        break
                    await asyncio.sleep(0.2)
                yield Served(library, process, http)
        finally:
            process.kill()


async def cpu(url, folder):
    """The servers take turns, so that a busy machine slows them alike."""
    async with contextlib.AsyncExitStack() as stack:
        kinds = {name: (name, url) for name in ("agentkit", "pydantic-ai", "agno")}
        kinds["agentkit on SQLite"] = ("agentkit", url, f"{folder}/cpu.db")
        servers = {name: await stack.enter_async_context(served(*words)) for name, words in kinds.items()}
        costs = collections.defaultdict(list)
        for _ in range(6):
            for name, server in servers.items():
                before = server.cpu
                await server.runs(200)
                costs[name].append((server.cpu - before) / 200 * 1000)
    for name, each in costs.items():
        print(f"{name}: {statistics.median(each[1:]):.1f} ms of CPU for a streamed run with a tool call")


async def streams(url, folder):
    async with served("agentkit", url, f"{folder}/streams.db") as server:

        async def one(number):
            async with server.post("crowd 2000", f"u{number % 50}") as response:
                assert "RUN_FINISHED" in await response.text()

        await asyncio.gather(*map(one, range(2000)))
        print(f"2,000 open streams: {server.memory('VmHWM'):.0f} MiB at the peak")


async def flat(url, folder):
    async with served("agentkit", url, f"{folder}/flat.db") as server:
        for done in range(10_000, 50_001, 10_000):
            await server.runs(10_000)
            print(f"After {done:,} runs: {server.memory():.0f} MiB", flush=True)


async def flood(server, what, requests):
    """A flood goes past a default limit, and the server must live and answer."""

    async def status(request):
        with contextlib.suppress(aiohttp.ClientError):  # A refused body may end its connection.
            return (await stack.enter_async_context(request)).status

    async with contextlib.AsyncExitStack() as stack:
        statuses = collections.Counter(await asyncio.gather(*map(status, requests)))
    print(f"{what}: {dict(statuses)}, {server.memory('VmHWM'):.0f} MiB at the peak", flush=True)
    assert (await server.http.get("/healthz")).status == 200


async def bodies(url, folder):
    async with served("agentkit", url, f"{folder}/bodies.db") as server:
        body = b"x" * 19 * 2**20
        await flood(
            server, "Uploads of 38 MiB", (server.ask("POST", "c/files", "u", data=body * 2) for _ in range(4))
        )
        for _ in range(3):
            await flood(
                server,
                "Fifty uploads of 19 MiB",
                (server.ask("POST", f"{n}/files", f"u{n % 10}", data=body) for n in range(50)),
            )


async def limits(url, folder):
    async with served("agentkit", url, f"{folder}/limits.db") as server:
        ask, slow = server.ask, {"prompt": "slow 600000"}
        await flood(
            server, "One caller's runs", (ask("POST", f"{n}/runs", "u0", json=slow) for n in range(300))
        )
        await flood(
            server,
            "All runs",
            (ask("POST", f"{n // 20}/runs", f"u{1 + n % 20}", json=slow) for n in range(4200)),
        )
        await flood(server, "One caller's streams", (ask("GET", "0/events", "u0") for _ in range(1100)))
        await flood(server, "All streams", (ask("GET", "0/events", f"u{1 + n % 10}") for n in range(8500)))


def main(names):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    model = subprocess.Popen(
        [sys.executable, HERE / "model_server.py", "--port", "0"], stdout=subprocess.PIPE, text=True
    )
    with model, tempfile.TemporaryDirectory() as folder:
        try:
            url = model.stdout.readline().strip()
            for each in (cpu, streams, flat, bodies, limits):
                if not names or each.__name__ in names:
                    asyncio.run(each(url, folder))
        finally:
            model.kill()


if __name__ == "__main__":
    main(sys.argv[1:])
