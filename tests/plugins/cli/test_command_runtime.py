import json
import os
import sys

import pytest
from pydantic import BaseModel

from agentkit import AgentBuilder, AgentError, Cancel, File, Message

ECHO = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"
ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"


def python(code, builder=None, **settings):
    builder = builder or AgentBuilder("a")
    return builder.with_runtime("cli", command=[sys.executable, "-Sc", code], **settings)


async def answer(builder, prompt="Hi", **options):
    async with builder.build() as agent:
        return (await agent.run(prompt, **options)).output


async def error_of(builder, prompt="Hi"):
    with pytest.raises(AgentError) as caught:
        await answer(builder, prompt)
    return caught.value


@pytest.mark.parametrize("prompt", ["--help; $(id) `id`\n'x'", "é世" * 200_000], ids=["shell", "long"])
async def test_the_prompt_arrives_verbatim_and_the_output_is_events_and_the_answer(prompt):
    async with python(ECHO).build() as agent, agent.start(prompt) as run:
        deltas = [event.text async for event in run if event.type == "text_delta"]
        assert "".join(deltas) == (await run.result()).output == prompt


@pytest.mark.parametrize(
    ("args", "prompt", "given"),
    [
        ([], "a b; $(id)", "a b; $(id)"),
        ([], "--force", " --force"),
        ([], "@options", " @options"),
        (["x", "--"], "--force", "--force"),
    ],
)
async def test_a_prompt_is_one_argument_and_never_an_option(args, prompt, given):
    assert json.loads(await answer(python(ARGUMENTS, prompt="argument", args=args), prompt)) == [*args, given]


@pytest.mark.parametrize("prompt", ["a\0b", "x" * 2**17], ids=["nul", "long"])
async def test_a_prompt_that_cannot_be_an_argument_is_refused(prompt):
    error = await error_of(python(ARGUMENTS, prompt="argument"), prompt)
    assert error.kind == "invalid_input" and "stdin" in error.hint


async def test_instructions_history_and_text_files_reach_the_command():
    history = [Message.user("I am Ada."), Message.assistant("Hello.")]
    prompt = ["Who am I?", File(b"a note", "text/plain")]
    text = await answer(python(ECHO).with_instructions("Be brief."), prompt, history=history)
    places = [text.index(each) for each in ("Be brief.", "I am Ada.", "Hello.", "Who am I?", "a note")]
    assert places == sorted(places)


async def test_a_typed_answer_is_asked_for_and_read():
    class Seen(BaseModel):
        asked: bool

    code = "import json, sys; print(json.dumps({'asked': 'boolean' in sys.stdin.read()}))"
    assert await answer(python(code, AgentBuilder("a", output=Seen))) == Seen(asked=True)


async def test_an_image_is_unsupported():
    assert (await error_of(python(ECHO), ["See", File(b"x", "image/png")])).kind == "unsupported"


@pytest.mark.parametrize(
    ("end", "said"), [("sys.exit(3)", "status 3"), ("os.kill(os.getpid(), 9)", "signal 9")]
)
async def test_a_failing_command_is_an_error_with_its_masked_output_in_reveal_only(end, said):
    code = f"import os, sys; print('oops', os.environ['API_KEY'], file=sys.stderr); {end}"
    error = await error_of(python(code, env={"API_KEY": "hunter2-hunter2"}))
    assert error.kind == "integration" and said in str(error) and "oops" not in str(error)
    assert "oops" in error.reveal() and "hunter2" not in error.reveal()


async def test_endless_output_is_stopped_at_the_limit():
    error = await error_of(python("while True: print('y' * 99)").with_limits(response_bytes=1000))
    assert (error.kind, error.detail) == ("limit", "response_bytes")


async def test_a_run_takes_no_command_and_closing_it_ends_the_process():
    code = "import os, time; os.write(1, b'%d' % os.getpid()); time.sleep(600)"
    async with python(code).with_limits(close_timeout=2).build() as agent:
        async with agent.start("Hi") as run:
            pid = int(await anext(event.text async for event in run if event.type == "text_delta"))
            assert run.capabilities == frozenset()
            with pytest.raises(AgentError) as caught:
                await run.intervene(Cancel())
        assert caught.value.detail == "capability_not_supported"
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


async def test_a_descendant_that_holds_the_output_open_neither_hangs_the_run_nor_survives():
    pid = await answer(
        python("import subprocess; print(subprocess.Popen(['sleep', '600']).pid)"), "x" * 2**20
    )
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def test_a_missing_command_fails_the_build():
    with pytest.raises(AgentError, match="no-such-program") as caught:
        await AgentBuilder("a").with_runtime("cli", command="no-such-program --token abc").build()
    assert caught.value.kind == "invalid_config" and "abc" not in str(caught.value)


async def test_tools_fail_the_build():
    def add(a: int) -> int:
        return a

    with pytest.raises(AgentError, match="tools"):
        await python(ECHO).with_tools(add).build()
