import pytest

from tests.support.packages import Recorder, build_error, builder, site_fixture  # noqa: F401

HEAD = """
from __future__ import annotations
from contextlib import asynccontextmanager, contextmanager
import agentkit
from agentkit import hookimpl

class Settings(agentkit.Settings):
    city: str = "Oslo"

seen = []
"""
BOTH = "@hookimpl\n@asynccontextmanager\nasync "


def plugin(parameters="", *, top=BOTH, name="agentkit_open_toolset", body="yield agentkit.FunctionToolset()"):
    return f"{HEAD}\n{top}def {name}({parameters}):\n    {body}\n"


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        (plugin("settings: Settings = None"), "no default"),
        (plugin("host=None"), "no default"),
        (plugin("*, settings: Settings"), "keyword-only"),
        (plugin("**words"), "**"),
        (plugin("config"), "`settings` and `host`"),
        (plugin("settings"), "agentkit.Settings"),
        (plugin("settings: dict"), "agentkit.Settings"),
        (plugin("settings: Undefined"), "agentkit.Settings"),
        (plugin(name="agentkit_open_tolset"), "Name it agentkit_open_toolset"),
        (plugin(name="agentkit_open_store"), "Define agentkit_open_toolset"),
        (HEAD, "Define agentkit_open_toolset"),
        (plugin(top="@asynccontextmanager\nasync "), "Decorate agentkit_open_toolset"),
        (plugin(top="@hookimpl\nasync "), "asynccontextmanager"),
        (plugin(top="@hookimpl\nasync ", body="return 1"), "asynccontextmanager"),
        (plugin(top="@hookimpl\n@contextmanager\n"), "asynccontextmanager"),
        (plugin(top="@hookimpl\n@asynccontextmanager\n"), "async generator"),
    ],
    ids=lambda value: value[-60:],
)
async def test_a_broken_hook_is_refused_with_the_fix_before_anything_opens(site, source, fix):
    site.install("acme", source)
    other = Recorder()
    error = await build_error(builder().with_toolset("other", use=other).with_toolset("weather"))
    assert (error.detail, error.phase, other.opens) == ("plugin_broken", "discovery", 0)
    assert "weather" in error.message and fix in error.hint


@pytest.mark.parametrize("source", [plugin(top="@hookimpl\n", body="pass"), plugin(body="yield 5")], ids="ab")
async def test_a_hook_that_gives_no_component_is_broken(site, source):
    site.install("acme", source)
    error = await build_error(builder().with_toolset("weather"))
    assert (error.detail, error.phase) == ("plugin_broken", "open")


@pytest.mark.parametrize(
    "parameters",
    [
        "settings: Settings, host",
        "host: OnlyForTypeCheckers, settings: Settings",
        "settings: Settings, host, /",
    ],
)
async def test_a_hook_gets_its_settings_and_host_and_runs_to_its_end(site, parameters):
    body = "seen.append((host.name, settings.city)); yield agentkit.FunctionToolset(); seen.append('closed')"
    site.install("acme", plugin(parameters, body=body))
    async with builder().with_toolset("north", use="weather", city="Bodø").build():
        pass
    assert __import__("acme").seen == [("north", "Bodø"), "closed"]


async def test_a_plugin_given_as_a_class_is_refused():
    error = await build_error(builder().with_plugin("mine", Recorder).with_toolset("mine"))
    assert error.detail == "plugin_broken" and "instance" in error.hint
