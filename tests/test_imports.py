"""What a process loads: nothing heavy until it is used."""

import ast
import importlib
import inspect
import subprocess
import sys

import pytest

from tests.support.chat_server import Calls, ChatServer, Say

HEAVY = {"lancedb", "mcp", "cryptography", "rich", "ruamel", "yaml", "genai_prices", "jsonschema_rs"}
HEAVY |= {"chardet", "dotenv"}
RUN = '''
import asyncio, agentkit

async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

async def main():
    builder = agentkit.AgentBuilder("a").with_provider("openai", base_url=sys.argv[1], api_key="not-a-key")
    async with builder.with_model("openai:test").with_tools(add).build() as agent:
        assert (await agent.run("Add 2 and 3.")).output == "Five."

asyncio.run(main())
'''
HELP = """
from agentkit.cli import main

try:
    main(["--help"])
except SystemExit as stop:
    assert stop.code == 0
"""


def modules_after(script, *args):
    script = f"import sys\n{script}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def packages_after(script, *args):
    return {name.partition(".")[0] for name in modules_after(script, *args)}


def test_importing_every_public_name_loads_nothing_heavy():
    loaded = packages_after("from agentkit import *\nfrom agentkit.authoring import *")
    assert "agentkit" in loaded
    assert not loaded & (HEAVY | {"aiohttp"})


def test_a_run_with_the_openai_provider_loads_nothing_heavy():
    with ChatServer(Calls(("add", {"a": 2, "b": 3})), Say("Five.")) as server:
        modules = modules_after(RUN, server.url)
    loaded = {name.partition(".")[0] for name in modules}
    assert not modules & {"agentkit.contracts.events", "agentkit.conversations.archive"}
    assert not modules & {"agentkit.tools.options", "tomllib"}
    assert not modules & {"agentkit.run.resuming", "agentkit.conversations.summaries", "agentkit.run.state"}
    assert len(server.requests) == 2
    assert not loaded & HEAVY
    assert {name for name in loaded if name.startswith("agentkit_")} == {"agentkit_openai"}


@pytest.mark.parametrize("script", ["import agentkit", HELP], ids=["import", "help"])
def test_a_bare_import_and_help_need_neither_pydantic_nor_asyncio(script):
    assert not packages_after(script) & (HEAVY | {"pydantic", "pydantic_core", "asyncio", "aiohttp"})


def test_a_public_module_is_an_attribute_of_the_package():
    assert "agentkit" in packages_after("import agentkit\nagentkit.audit.verify, agentkit.authoring.failure")


@pytest.mark.parametrize("name", ["agentkit", "agentkit.authoring", "agentkit.audit"])
def test_type_checkers_see_the_names_that_a_program_gets(name):
    package = importlib.import_module(name)
    block = next(node for node in ast.parse(inspect.getsource(package)).body if isinstance(node, ast.If))
    seen = {
        each.name: getattr(importlib.import_module(line.module), each.name)
        for line in block.body
        for each in line.names
    }
    assert seen == {each: getattr(package, each) for each in package.__all__}
    assert set(seen) <= set(dir(package))
    with pytest.raises(AttributeError, match="no attribute 'Agnet'"):
        _ = package.Agnet
