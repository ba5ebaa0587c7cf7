"""Going on with another model."""

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel
from tests.run.scenes import call, failure, ping, reply
from tests.run.test_retries import BreaksOnce, busy
from tests.support.chat_server import ChatServer, Failure


def pair(first, *replies, **options):
    spare = ScriptedModel(*replies, name="spare", **options)
    return AgentBuilder().with_model(first, fallback=[spare]), spare


@pytest.mark.parametrize(("error", "attempts"), [(busy(), 3), (busy(53), 1), (RuntimeError(), 1)])
async def test_the_fallback_serves_once_waiting_is_of_no_use(error, attempts):
    builder, _ = pair(ScriptedModel(error, repeat=True), busy(), "Done")
    async with builder.build() as agent:
        result = await agent.run("Go")
    requests = {name: usage.requests for name, usage in result.usage.by_model.items()}
    assert (result.output, requests) == ("Done", {"scripted": attempts, "spare": 2})


async def test_a_run_moves_between_models_in_mid_course():
    builder, spare = pair(ScriptedModel(call("ping"), RuntimeError(), "Done"), call("ping"))
    async with builder.with_tools(ping).build() as agent:
        assert (await agent.run("Go")).output == "Done"
    assert [message.role for message in spare.requests[0].messages] == ["user", "assistant", "tool"]


async def test_each_model_is_asked_for_the_type_in_its_own_way():
    builder, _ = pair(ScriptedModel(RuntimeError()), call("final_result", value=[1]), features={"tools"})
    async with builder.build() as agent:
        assert (await agent.run("Go", output=list[int])).output == [1]


async def test_if_all_fail_the_error_is_the_first_one_s():
    async with ChatServer(Failure(401), Failure(404)) as server:
        builder = AgentBuilder().with_provider("openai", base_url=server.url)
        async with builder.with_model("openai:a", fallback="openai:b").build() as agent:
            error = await failure(agent.run("Go"))
    assert [each.http_status for each in (error, *error.supplementary)] == [401, 404]


@pytest.mark.parametrize(
    ("first", "detail"),
    [
        (AgentError("integration", detail="content_filtered"), "content_filtered"),
        (reply("Half", finish="filtered"), "content_filtered"),
        (reply("Half", finish="length"), "output_truncated"),
        ("word " * 100, "response_bytes"),
    ],
)
async def test_a_verdict_on_the_request_is_final(first, detail):
    builder, spare = pair(ScriptedModel(first), "Done")
    async with builder.with_limits(response_bytes=200).build() as agent:
        assert ((await failure(agent.run("Go"))).detail, spare.requests) == (detail, [])


async def test_a_middleware_s_refusal_is_final():
    class Guard:
        async def around_model(self, request, proceed):
            if request.model == "scripted":
                raise AgentError("integration", detail="refused")
            return await proceed(request)

    builder, spare = pair(ScriptedModel("Hi"), "Done")
    async with builder.with_middleware(Guard()).build() as agent:
        assert ((await failure(agent.run("Go"))).detail, spare.requests) == ("refused", [])


async def test_no_fallback_repeats_text_that_was_shown():
    builder, spare = pair(BreaksOnce(), "Done")
    async with builder.build() as agent, agent.start("Go") as run:
        error = await failure(run.result())
    assert (error.partial[-1].text, spare.requests) == ("Half", [])
