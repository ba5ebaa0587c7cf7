import json
import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.support.chat_server import ChatServer, Failure
from tests.support.command import agent_file, agentkit

GREETER = """
import agentkit

@agentkit.hookimpl
def agentkit_add_commands(commands):
    async def greet(args):
        print("Hello,", args.name)
        return 7

    parser = commands.add_parser("greet")
    parser.add_argument("name")
    parser.set_defaults(handler=greet)
"""


@pytest.fixture
def extra_plugins(tmp_path):
    """The environment of a user who has one working command plugin, and three plugins in trouble."""
    (tmp_path / "greeter.py").write_text(GREETER)
    (tmp_path / "cracked.py").write_text("print('loaded'); raise SystemExit(3)")
    (tmp_path / "needy.py").write_text("import absent_library")
    info = tmp_path / "acme-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(
        "[agentkit.commands]\ngreet = greeter\ncrack = cracked\n"
        "[agentkit.toolsets]\nneedy = needy\nfiles = greeter\n"
    )
    return {"PYTHONPATH": str(tmp_path)}


def states(table):
    return dict(re.findall(r"(?m)^(\S+(?: \S+)?) {2,}(ok|failed|skipped|not tried)", table))


def test_check_lists_what_works(tmp_path):
    with ChatServer() as server:
        done = agentkit("check", agent_file(tmp_path, server.url, toolsets={"files": {"root": "."}}))
    assert done.returncode == 0
    assert states(done.stdout) == dict.fromkeys(
        ["config", "model work:test", "toolsets.files", "tools"], "ok"
    )
    assert "read_file" in done.stdout and server.probes and not server.requests


def test_check_goes_on_past_a_failure_and_says_how_to_fix_it(tmp_path):
    with ChatServer(models=Failure(401)) as server:
        done = agentkit("check", agent_file(tmp_path, server.url, toolsets={"files": {"root": "."}}))
    assert done.returncode == 1
    assert states(done.stdout) == {"config": "ok", "model work:test": "failed", "toolsets.files": "ok"}
    assert "authentication_rejected" in done.stdout and "Hint:" in done.stdout


def test_check_passes_when_a_later_candidate_works(tmp_path):
    with ChatServer(models=["test", "other"]) as server:
        done = agentkit("check", agent_file(tmp_path, server.url, model=["work:a", "work:test", "work:b"]))
    assert done.returncode == 0
    assert [state for part, state in states(done.stdout).items() if part.startswith("model")] == [
        "skipped",
        "ok",
        "not tried",
    ]


def test_check_reports_every_mistake_in_a_file(tmp_path):
    done = agentkit("check", agent_file(tmp_path, "nowhere", limits={"turn": 1}))
    assert done.returncode == 2
    assert "limits.turn" in done.stdout and "providers.work.base_url" in done.stdout


def test_help_names_plugin_commands_and_imports_none(extra_plugins):
    done = agentkit("--help", env=extra_plugins | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "greet" in done.stdout
    assert not re.search("greeter|cracked|agentkit_", done.stderr)


def test_a_plugin_s_command_runs_beside_a_broken_one(extra_plugins):
    done = agentkit("greet", "you", env=extra_plugins)
    assert (done.returncode, done.stdout) == (7, "Hello, you\n")
    broken = agentkit("crack", env=extra_plugins)
    assert broken.returncode == 1 and "plugin_broken" in broken.stderr


def test_plugins_shows_the_state_of_each(extra_plugins):
    done = agentkit("plugins", env=extra_plugins)
    rows = [re.split(" {2,}", line)[:5] for line in done.stdout.splitlines()]
    assert done.returncode == 0 and rows[0][0] == "KIND"
    assert [row for row in rows if row[2] == "acme"] == [
        ["toolset", "files", "acme", "1.2", "clashing"],
        ["toolset", "needy", "acme", "1.2", "missing extra"],
        ["command", "crack", "acme", "1.2", "broken"],
        ["command", "greet", "acme", "1.2", "ready"],
    ]


def test_the_schema_takes_the_examples_and_refuses_mistakes():
    schema = json.loads(agentkit("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for example in (Path(__file__).parents[2] / "docs/examples").rglob("agent.yaml"):
        validator.validate(YAML(typ="safe", pure=True).load(example))
    validator.validate({"limits": {"turns": "${TURNS}", "timeout": "2m"}, "mcpServers": {}, "store": "other"})
    for mistake in (
        {"modle": "a:b"},
        {"limits": {"turns": -1}},
        {"toolsets": {"files": {"rooot": "."}}},
        {"providers": {"work": {"use": "openai", "base": "x"}}},
    ):
        assert not validator.is_valid(mistake)
