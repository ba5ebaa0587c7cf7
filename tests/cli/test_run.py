import json
import signal

import pytest

from tests.support.chat_server import Calls, ChatServer, Failure, Raw, Say, chunk
from tests.support.command import agent_file, agentkit, start_agentkit

KEY = "sk-test-0123456789abcdef"


def test_the_answer_goes_to_standard_output_and_tool_calls_to_standard_error(tmp_path):
    (tmp_path / "note.txt").write_text("The code is 7.")
    with ChatServer(Calls(("read_file", {"path": "note.txt"})), Say("It is ", "7.")) as server:
        done = agentkit("run", agent_file(tmp_path, server.url, toolsets={"files": {"root": "."}}), "Code?")
    assert (done.returncode, done.stdout) == (0, "It is 7.\n")
    assert done.stderr == '-> read_file {"path":"note.txt"}\n'
    assert "The code is 7." in server.requests[1].body["messages"][-1]["content"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_prompt_can_come_from_standard_input(tmp_path, encoding):
    with ChatServer("Yes.") as server:
        done = agentkit("run", agent_file(tmp_path, server.url), input="Café?\r\n".encode(encoding))
    assert done.returncode == 0
    assert server.requests[0].body["messages"] == [{"role": "user", "content": "Café?"}]


def test_options_go_anywhere_and_model_keeps_the_file_s_settings(tmp_path):
    with ChatServer("Yes.") as server:
        file = agent_file(tmp_path, server.url, model="${UNSET_MODEL}", model_settings={"temperature": 0.5})
        done = agentkit("run", file, "--model", "work:other", "--json", "Hi")
    printed = json.loads(done.stdout)
    assert (printed["output"], printed["usage"]["input_tokens"]) == ("Yes.", 10)
    assert printed["run_id"]
    assert (server.requests[0].body["model"], server.requests[0].body["temperature"]) == ("other", 0.5)


def test_a_misspelt_setting_is_named_with_its_line_and_exits_2(tmp_path):
    (tmp_path / "a.yaml").write_text("model: openai:x\ntoolsets:\n  files:\n    write: true\n    rooot: .\n")
    done = agentkit("run", tmp_path / "a.yaml", "Hi")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'toolsets.files.rooot: unknown setting; did you mean "root"? (a.yaml, line 5)' in done.stderr
    assert "is required" not in done.stderr


@pytest.mark.parametrize("words", [(), ("run",), ("run", "absent.yaml", "Hi"), ("rnu", "a.yaml")])
def test_bad_usage_exits_2_without_a_traceback(words):
    done = agentkit(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr and "Traceback" not in done.stderr


def test_no_prompt_is_bad_usage(tmp_path):
    done = agentkit("run", agent_file(tmp_path, "http://127.0.0.1:1"))
    assert done.returncode == 2 and "there is no prompt" in done.stderr


def test_a_wrong_key_exits_1_and_only_debug_shows_the_server_s_words(tmp_path):
    with ChatServer(default=Failure(401, f"Nobody knows {KEY}")) as server:
        plain = agentkit("run", agent_file(tmp_path, server.url), "Hi", "--json")
        debug = agentkit("--debug", "run", agent_file(tmp_path, server.url), "Hi")
    assert (plain.returncode, debug.returncode) == (1, 1)
    assert json.loads(plain.stdout)["error"]["detail"] == "authentication_rejected"
    assert "Nobody knows" not in plain.stdout + plain.stderr
    assert "Nobody knows ***" in debug.stderr and KEY not in debug.stderr


def test_a_model_cannot_drive_the_terminal(tmp_path):
    with ChatServer(Calls(("x\x1b[2J", {"a": "\x9b"})), Say("a\x1b[31m\r", "\nb\rc")) as server:
        done = agentkit("run", agent_file(tmp_path, server.url), "Hi", input=b"")
    assert done.stdout == b"a\\x1b[31m\nb\\rc\n"
    assert b"\x1b" not in done.stderr and "\x9b" not in done.stderr.decode()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_text_is_streamed_and_a_signal_ends_the_run_cleanly(tmp_path, sent, status):
    with (
        ChatServer(Raw(chunk(content="First"), then="hang")) as server,
        start_agentkit("run", agent_file(tmp_path, server.url), "Hi") as process,
    ):
        assert process.stdout.read(5) == b"First"
        process.send_signal(sent)
        _, errors = process.communicate()
    assert process.returncode == status and b"Traceback" not in errors


def test_chat_keeps_the_conversation_and_goes_on_after_a_failure(tmp_path):
    with ChatServer("One.", Failure(400), "Three.") as server:
        done = agentkit("chat", agent_file(tmp_path, server.url), input="a\n\nb\nc\n/exit\nd\n")
    assert (done.returncode, done.stdout) == (1, "One.\nThree.\n")
    assert [message["content"] for message in server.requests[-1].body["messages"]] == ["a", "One.", "c"]


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_what_tools_print_stays_out_of_the_result(tmp_path, options):
    (tmp_path / "noisy.py").write_text(
        "import subprocess, sys\nprint('importing')\n"
        "def shout() -> str:\n"
        "    print('running', file=sys.__stdout__)\n"
        "    subprocess.run([sys.executable, '-c', 'print(\"child\")'])\n"
        "    return 'ok'\n"
    )
    with ChatServer(Calls(("shout", {})), "Done.") as server:
        done = agentkit("run", agent_file(tmp_path, server.url, tools=["noisy:shout"]), "Go.", *options)
    assert (json.loads(done.stdout)["output"] if options else done.stdout.rstrip()) == "Done."
    assert all(word in done.stderr for word in ("importing", "running", "child"))
