import json
import os
import re
from pathlib import Path

import jsonschema
import pytest

from agentkit.cli import main
from tests.support.chat_server import ChatServer
from tests.support.command import agent_file, agentkit
from tests.support.signing import END, PUBLIC, signed


@pytest.fixture
def command(capsys):
    def run(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


def test_a_run_names_its_journal_which_verifies_with_the_user_s_own_key(tmp_path, command):
    with ChatServer("Yes.") as server:
        done = agentkit("run", agent_file(tmp_path, server.url, audit=True), "Hi", "--json")
    audit = json.loads(done.stdout)["audit"]
    valid = (0, f"valid      {audit['run_id']}: 5 records, completed\n")
    assert command("verify", audit["path"])[:2] == valid
    assert command("verify", "--config", tmp_path / "agent.json")[:2] == valid
    copy = Path(audit["path"]).rename(tmp_path / "copy")
    assert "record 0 (line 1) belongs to another run" in command("verify", copy)[1]
    assert (
        command("verify", copy, "--run-id", audit["run_id"], "--public-key", audit["public_key"])[:2] == valid
    )


def test_the_key_that_a_journal_names_is_not_trusted_and_none_is_made(tmp_path, command):
    (tmp_path / "r.jsonl").write_bytes(signed("r", {"data": {"public_key": PUBLIC}}, END))
    status, _, said = command("verify", tmp_path)
    assert status == 2 and "--public-key" in said
    assert command("verify", "--config", agent_file(tmp_path, "http://127.0.0.1:1", audit=True))[0] == 2
    assert not os.listdir(os.environ["AGENTKIT_DATA"])
    assert command("keygen")[0] == 0
    status, shown, _ = command("verify", tmp_path)
    assert status == 1 and "is not signed by this key" in shown


def test_each_journal_of_a_directory_gets_its_verdict_and_an_empty_one_fails(tmp_path, command):
    words = ("verify", tmp_path, "--public-key", PUBLIC)
    assert command(*words)[0] == 1
    (tmp_path / "good.jsonl").write_bytes(signed("good", {}, END))
    (tmp_path / "good.content").write_text("not a journal")
    assert command(*words)[0] == 0
    (tmp_path / "torn.jsonl").write_bytes(signed("torn", {}, END)[:-9])
    assert command(*words)[0] == 1
    (tmp_path / "bad.jsonl").write_bytes(signed("bad", {}, END).replace(b"completed", b"cancelled"))
    (tmp_path / "odd.jsonl").mkdir()
    status, shown, said = command(*words)
    verdicts = {line.split()[1]: line.split()[0] for line in shown.splitlines()}
    assert verdicts == {"good:": "valid", "torn:": "unfinished", "bad:": "invalid", "odd:": "unreadable"}
    assert status == 1 and "bad: record 1 (line 2)" in shown and "1 invalid, 1 unfinished" in said
    assert "cancelled" not in command(*words, "--show")[1]
    assert [command(*words, "--run-id", name)[0] for name in ("good", "goo")] == [0, 1]
    assert command("verify", tmp_path, "--public-key", "abc")[0] == 2


def test_show_draws_every_run_under_its_parent_with_nothing_raw(tmp_path, command):
    parents = {"a": None, "b": "a", "c": "b", "d": "a", "e": "gone", "f": [], "x": "y", "y": "x"}
    for name, parent in parents.items():
        data = {"parent": parent, "sender": "\x1b[2J\nvalid\u202e\x9b", "continues": "earlier", "\r": 1}
        (tmp_path / f"{name}.jsonl").write_bytes(signed(name, {"data": data}, END))
    status, shown, _ = command("verify", tmp_path, "--show", "--public-key", PUBLIC)
    tree = ["run a", "|- run b", "|  `- run c", "`- run d", "run e", "run f", "run x", "`- run y"]
    assert status == 0 and re.findall(r"(?m)^.*run \w$", shown) == tree
    assert shown.replace("\n", "").isprintable() and len(shown.splitlines()) == 4 * len(parents)
    assert "continues=earlier" in shown


@pytest.mark.parametrize("own", [True, False])
def test_journals_in_a_store_are_verified_with_no_model_or_private_key(tmp_path, command, own):
    public = command("keygen", tmp_path / "k.pem")[1].strip()
    store = {"use": "sqlite", "path": "j.db"}
    keys = {"audit": {"store": own or store, "key": "k.pem"}} | ({"store": store} if own else {})
    with ChatServer("Yes.", "No.") as server:
        file = agent_file(tmp_path, server.url, **keys)
        ids = [json.loads(command("run", file, "Hi", "--json")[1])["run_id"] for _ in range(2)]
    assert command("verify", "--config", file)[::2] == (0, "2 valid.\n")
    keys["audit"]["key"] = "${UNSET_PEM}"
    agent_file(tmp_path, "http://127.0.0.1:1", key="${UNSET_KEY}", tools=["absent:tool"], **keys)
    words = ("verify", "--config", file, "--public-key")
    status, shown, _ = command(*words, public, "--run-id", ids[0], "--show")
    assert status == 0 and "model_requested" in shown and ids[1] not in shown
    assert command(*words, public, "--run-id", ids[0][:-1])[0] == command(*words, PUBLIC)[0] == 1
    assert "UNSET_PEM" in command("verify", "--config", file)[2]


def test_keygen_writes_a_private_file_and_never_overwrites(tmp_path, command):
    path = tmp_path / "new/key.pem"
    status, public, _ = command("keygen", path)
    assert status == 0 and re.fullmatch("[0-9a-f]{64}\n", public)
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600
    before = path.read_bytes()
    status, shown, said = command("keygen", path)
    assert (status, shown, path.read_bytes()) == (1, "", before) and public.strip() in said


def test_the_schema_knows_audit(command):
    validator = jsonschema.Draft202012Validator(json.loads(command("schema")[1]))
    for audit in (True, {"directory": "j", "key": "${KEY}", "content": True}, {"store": {"use": "sqlite"}}):
        validator.validate({"audit": audit})
    assert not validator.is_valid({"audit": {"directroy": "j"}})
