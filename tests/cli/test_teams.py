import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import jsonschema
import pytest

from agentkit.cli import main
from tests.support.chat_server import Calls, ChatServer, Failure
from tests.support.command import agentkit, start_agentkit

EXAMPLE = Path(__file__).parents[2] / "docs/examples/triage/team.yaml"
DELEGATE = Calls(("delegate_to_b", {"task": "Do it."}))
PAY = Calls(("pay", {"to": "Ann"}))


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTKIT_DATA", str(tmp_path / "data"))
    return lambda *words: (main([*map(str, words)]), *capsys.readouterr())


def team_file(folder, url, b=None, **keys):
    provider = {"use": "openai", "base_url": url, "api_key": "${TEAM_KEY:-sk-test-0123456789}"}
    agent = {"model": "work:test", "providers": {"work": provider}, "limits": {"retries": 0}}
    agents = {"a": agent | {"delegate": True}, "b": agent | (b or {})}
    (folder / "team.json").write_text(json.dumps({"agents": agents, "policy": "allow_all"} | keys))
    return folder / "team.json"


def paying_team(folder, url):
    (folder / "till.py").write_text("def pay(to: str) -> str:\n    return 'paid ' + to\n")
    return team_file(folder, url, {"tools": ["till:pay"], "approval": "ask"})


def test_the_triage_example_delegates_and_hands_off(command, monkeypatch):
    ask = Calls(("delegate_to_workshop", {"task": "Puncture?"}))
    with ChatServer(
        ask, "12 euros", "It is 12.", Calls(("handoff_to_billing", {})), "Yes.", "5 days."
    ) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
        run = ("run", EXAMPLE, "--model", "openai:test", "--conversation", "c")
        status, out, err = command(*run, "A puncture?")
        assert (status, out) == (0, "It is 12.\n"), err
        assert "-> triage: delegate_to_workshop" in err
        assert command(*run, "A refund?")[:2] == (0, "Yes.\n")
        assert json.loads(command(*run, "When?", "--json")[1])["agent"] == "billing"
        status, _, err = command(*run, "Hi", "--agent", "billing")
    assert (status, "refused" in err, len(server.requests)) == (1, True, 6)
    assert command("conversations", "list", EXAMPLE)[1] == "c\n"
    assert "5 days." in command("conversations", "show", EXAMPLE, "c")[1]
    assert command("conversations", "list", EXAMPLE, "--agent", "billing")[:2] == (0, "")


def test_an_unknown_member_is_bad_usage(command):
    status, _, err = command("run", EXAMPLE, "Hi", "--agent", "biling")
    assert (status, 'did you mean "billing"' in err) == (2, True)


def test_chat_keeps_one_conversation_with_the_chosen_member(command, tmp_path):
    with ChatServer("One.", "Two.") as server:
        done = agentkit("chat", team_file(tmp_path, server.url), "--agent", "b", input="1\n2\n")
    assert (done.returncode, done.stdout) == (0, "One.\nTwo.\n")
    assert (len(server.requests[1].body["messages"]), "tools" in server.requests[1].body) == (3, False)


def test_a_delegates_approval_suspends_and_the_printed_command_resumes(command, tmp_path):
    with ChatServer(DELEGATE, PAY, "inner", "Done.") as server:
        first = agentkit("run", paying_team(tmp_path, server.url), "Pay.")
        assert (first.returncode, "Approval needed: pay" in first.stderr) == (1, True), first.stderr
        words = shlex.split(first.stderr.splitlines()[-1])
        assert command(*words[words.index("resume") :])[:2] == (0, "Done.\n")
    assert server.requests[2].body["messages"][-1]["content"] == "paid Ann"


def test_a_delegates_approval_is_asked_once_at_a_terminal(command, tmp_path):
    keyboard, terminal = pytest.importorskip("pty").openpty()
    with ChatServer(DELEGATE, PAY, "inner", "Done.") as server:
        file = paying_team(tmp_path, server.url)
        with start_agentkit("run", file, "Pay.", stdin=terminal, stderr=subprocess.PIPE) as child:
            try:
                seen = b""
                while b"[y/N]" not in seen and (more := os.read(child.stderr.fileno(), 4096)):
                    seen += more
                os.write(keyboard, b"y\n")
                out, rest = child.communicate(timeout=30)
            finally:
                child.kill()
                os.close(keyboard)
                os.close(terminal)
    assert (out, (seen + rest).count(b"[y/N]")) == (b"Done.\n", 1)
    assert server.requests[2].body["messages"][-1]["content"] == "paid Ann"


def test_verify_draws_a_delegation_with_the_identities_that_check_shows(command, tmp_path):
    with ChatServer(DELEGATE, "inner", "Done.") as server:
        file = team_file(tmp_path, server.url, audit={"directory": "journals"})
        status, table, err = command("check", file)
        assert (status, err) == (0, "")
        top = json.loads(command("run", file, "Go.", "--json")[1])["run_id"]
    status, out, _ = command("verify", "--config", file, "--show")
    assert status == 0
    assert re.fullmatch(rf"run {top}\n.*agent=a .*\n`- run \S+\n.*agent=b .*sender=a .*", out, re.DOTALL)
    identities = re.findall(r"agents\.[ab] +ok +(\S+@\S+)", table)
    assert [identity in out for identity in identities] == [True, True]


def test_check_warns_of_a_policy_that_reaches_nobody_and_shows_a_broken_member(command, tmp_path):
    with ChatServer() as server, ChatServer(models=Failure(401)) as locked:
        status, _, err = command("check", team_file(tmp_path, server.url, policy={"allow": {"to": "c"}}))
        assert (status, "reach nobody" in err, 'names "c"' in err) == (0, True, True)
        refused = {
            "providers": {"work": {"use": "openai", "base_url": locked.url, "api_key": "sk-wrong-0123"}}
        }
        status, out, _ = command("check", team_file(tmp_path, server.url, refused))
    assert status == 1
    assert re.findall(r"agents\.(\w) +(\w+)", out) == [("a", "ok"), ("b", "failed")]


def test_the_schema_takes_team_files_and_refuses_their_mistakes(command, tmp_path):
    valid = jsonschema.Draft202012Validator(json.loads(command("schema")[1])).is_valid
    rules = [{"allow": {"from": "user", "not": {"kind": "send"}}}, {"effect": "deny", "priority": 1}]
    team = json.loads(
        team_file(tmp_path, "http://127.0.0.1/v1", policy=rules, limits={"depth": 2}).read_text()
    )
    assert valid(team)
    assert valid({"agents": ["a.yaml", {"file": "b.yaml", "handoff": "a"}], "policy": "allow_all"})
    for wrong in ({"model": "a:b"}, {"limits": {"turns": 1}}, {"policy": [{"allow": {"sendr": "a"}}]}):
        assert not valid(team | wrong)
    assert not valid({"policy": "allow_all"})
    assert not valid({"limits": {"depth": 1}})
