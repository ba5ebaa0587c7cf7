"""Owns the scripted model server, and runs each measurement in a fresh process and folder."""

import argparse
import compileall
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import environments
from .adapters import KEY, MODEL
from .workloads import echo

SPARE_DESCRIPTORS = 200
TELEMETRY_OFF = {
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
CONFIG = f"""\
model: openai:{MODEL}
providers:
  openai: {{base_url: "${{BENCH_URL}}", api_key: {KEY}}}
"""


class Failed(Exception):
    """A measurement crashed, hung or gave a wrong answer."""


def positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parser(name, description):
    """A parser with the options that both commands share."""
    made = argparse.ArgumentParser(f"python -m tests.benchmarks.{name}", description=description)
    made.add_argument("--cache", type=Path, default=environments.CACHE, help="for environments and results")
    made.add_argument(
        "--here", action="store_true", help="install nothing: use this interpreter for everything"
    )
    made.add_argument("--publish", action="store_true", help="write the results into docs/performance.md")
    return made


def allow_connections(count):
    """Raise the descriptor limit, which the server and each measurement then inherit."""
    need = count + SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < need:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (need, hard))
        except (OSError, ValueError):
            sys.exit(
                f"{count:,} runs at once need {need:,} open files, and the hard limit is {hard:,}. "
                "Raise it, or leave that workload out with --workloads."
            )


def interpreters(names, options):
    """Each environment's interpreter, by name."""
    options.cache = options.cache.resolve()
    options.cache.mkdir(parents=True, exist_ok=True)
    if options.here:
        return dict.fromkeys(names, Path(sys.executable))
    return {name: environments.prepare(name, options.cache) for name in dict.fromkeys(names)}


@dataclass(frozen=True)
class Harness:
    scratch: Path
    url: str

    def measure(self, python, library, workload, *arguments, module="workloads", timeout=300):
        command = [python, "-m", f"benchmarks.{module}", library, workload, self.url, *map(str, arguments)]
        return json.loads(self._run(command, timeout).splitlines()[-1])

    def command_line(self, python):
        """CPU and wall time of two whole processes, each from its start to its exit."""
        figures = {}
        for name, arguments, want in (
            ("run", ["run", self.scratch / "agent.yaml", "echo"], f"{echo(tools=0)}\n"),
            ("help", ["--help"], "usage: agentkit"),
        ):
            before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
            output = self._run([python.with_name("agentkit"), *arguments], 300)
            figures[f"{name}_wall"] = time.perf_counter() - start
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            figures[name] = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            if not output.startswith(want):
                raise Failed(f"wrong answer: got {output!r:.200}, want {want!r}")
        return figures

    def _run(self, command, timeout):
        # The caller's keys, proxies and tracing settings stay out.
        variables = TELEMETRY_OFF | {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.scratch),
            "PYTHONPATH": str(self.scratch / "code"),
            "BENCH_URL": self.url,
        }
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            try:
                done = subprocess.run(
                    command,
                    cwd=folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    timeout=timeout,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise Failed(f"no answer within {timeout} s") from None
        if done.returncode:
            raise Failed(f"exit status {done.returncode}\n{done.stderr[-2000:]}")
        return done.stdout


@contextlib.contextmanager
def open_harness(cache):
    # Stores and journals go beside the environments: the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=cache) as folder:
        scratch = Path(folder)
        # A copy keeps the checkout off the import path, so the installed agentkit is the one measured.
        code = scratch / "code" / "benchmarks"
        shutil.copytree(Path(__file__).parent, code, ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(code, quiet=1)
        (scratch / "agent.yaml").write_text(CONFIG)
        with subprocess.Popen(
            [sys.executable, code / "model_server.py"], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().strip()
                if not url:
                    sys.exit("The scripted model server did not start.")
                yield Harness(scratch, url)
            finally:
                server.terminate()
