import os
import subprocess
import sys
import threading
import types

import pytest

from agentkit.hosting.inventory import inventory
from tests.support.packages import TOOLSET, build_error, builder, site_fixture  # noqa: F401


async def tool_names(given):
    async with given.build() as agent:
        return [tool.name for tool in agent.tools]


async def test_only_named_plugins_are_imported(site):
    site.install("acme")
    site.install("healthy", name="healthy")
    site.install("crashes", "raise SystemExit(3)", name="crashes")
    site.install("needy", "import not_installed_anywhere", name="needy")
    site.install("slow", "import time; time.sleep(600)", name="slow")
    assert await tool_names(builder().with_toolset("weather")) == ["forecast"]
    assert set(site.modules) & set(sys.modules) == {"acme"}


async def test_two_packages_claiming_one_name_are_both_named(site):
    site.install("acme")
    site.install("rival")
    error = await build_error(builder().with_toolset("weather"))
    assert (error.kind, error.phase) == ("invalid_config", "discovery")
    assert "acme" in error.message and "rival" in error.message
    assert not set(site.modules) & set(sys.modules)
    assert await tool_names(builder()) == []
    assert await tool_names(builder().with_plugin("weather", "acme").with_toolset("weather")) == ["forecast"]


async def test_a_package_twice_on_the_path_does_not_clash_with_itself(site, monkeypatch):
    site.install("acme")
    monkeypatch.syspath_prepend(site.folder)
    assert await tool_names(builder().with_toolset("weather")) == ["forecast"]


async def test_a_package_installed_after_a_failed_build_is_found(site):
    assert (await build_error(builder().with_toolset("weather"))).detail == "plugin_not_found"
    site.install("acme")
    assert await tool_names(builder().with_toolset("weather")) == ["forecast"]


async def test_an_unknown_name_gets_the_nearest_one_or_the_right_kind(site):
    site.install("acme")
    assert 'did you mean "weather"' in str(await build_error(builder().with_toolset("wether")))
    assert "it is a toolset plugin" in str(await build_error(builder().with_store("weather")))


@pytest.mark.parametrize("text", [b"[agentkit.toolsets]\nno equals sign\n", b"\xff\xfe[\x00"])
async def test_a_malformed_entry_points_file_hides_only_its_own_plugins(site, text):
    site.install("acme")
    site.install("mangled", entry_points=text)
    assert await tool_names(builder().with_toolset("weather")) == ["forecast"]
    error = await build_error(builder().with_toolset("other"))
    assert error.detail == "plugin_not_found" and "mangled" in error.hint


def test_a_new_process_builds_despite_a_malformed_entry_points_file(site):
    site.install("acme")
    site.install("mangled", entry_points=b"[console_scripts]\nno equals sign\n")
    script = (
        "import agentkit, agentkit.testing as t\n"
        "b = agentkit.AgentBuilder().with_model(t.ScriptedModel('ok')).with_toolset('weather')\n"
        "with b.build_sync() as agent: print(agent.run('Hi').output)"
    )
    env = os.environ | {"PYTHONPATH": str(site.folder)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok\n", "")


async def test_a_slow_import_times_out_on_each_build_and_works_once_it_ends(site, monkeypatch):
    gate = threading.Event()
    monkeypatch.setitem(sys.modules, "import_gate", types.SimpleNamespace(wait=gate.wait))
    site.install("acme", "import import_gate; import_gate.wait()\n" + TOOLSET)
    try:
        for _ in range(2):
            error = await build_error(builder().with_toolset("weather").with_limits(open_timeout=0.05))
            assert (error.kind, error.phase) == ("timeout", "discovery")
    finally:
        gate.set()
    assert await tool_names(builder().with_toolset("weather")) == ["forecast"]


def test_a_slow_import_does_not_hold_up_the_list_of_plugins(site, monkeypatch):
    gate = threading.Event()
    monkeypatch.setitem(sys.modules, "import_gate", types.SimpleNamespace(wait=gate.wait))
    site.install("acme", "import import_gate; import_gate.wait()\n" + TOOLSET)
    try:
        [found] = inventory("weather", timeout=0.05)
    finally:
        gate.set()
    assert (found.state, found.error.kind) == ("broken", "timeout")
    assert [each.state for each in inventory("weather")] == ["ready"]


@pytest.mark.parametrize(
    ("source", "target", "fix"),
    [
        ("import absent_library.sub", "acme", "absent_library"),
        ("import absent_library", "acme [fast]", "acme[fast]"),
        ("try: import absent_library\nexcept ImportError: raise ImportError('no')", "acme", "absent_library"),
        ("import agentkit.authoring as a; a.require('absent_library', extra='fast')", "acme", "[fast]"),
        (TOOLSET.replace("    yield", "    import absent_library\n    yield"), "acme", "absent_library"),
    ],
)
async def test_a_missing_dependency_says_what_to_install(site, source, target, fix):
    site.install("acme", source, target=target)
    error = await build_error(builder().with_toolset("weather"))
    assert error.detail == "missing_dependency" and fix in error.hint


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("raise RuntimeError('out' + 'side')", "acme"),
        ("raise SystemExit('out' + 'side')", "acme"),
        ("def outside(:", "acme"),
        ("", "acme:outside"),
        ("", "acme.outside"),
    ],
)
async def test_a_failing_import_is_a_broken_plugin(site, source, target):
    site.install("acme", source, target=target)
    error = await build_error(builder().with_toolset("weather"))
    assert (error.detail, error.phase) == ("plugin_broken", "discovery")
    assert "outside" not in str(error) and "outside" in error.reveal()
