import pytest

from agentkit import AgentBuilder, Event, FunctionToolset, Tool, ToolContext
from agentkit.testing import ScriptedModel
from tests.support.chat_server import ChatServer

call = ScriptedModel.call
TREE = {"type": "object", "properties": {"size": {"type": "integer"}, "child": {"$ref": "#"}}}
OLD = {"properties": {"size": {"$ref": "#/definitions/n"}}, "definitions": {"n": {"type": "integer"}}}


async def outcomes(schema, *calls, in_toolset=False):
    async def echo(arguments, context):
        return "ran"

    builder = AgentBuilder().with_model(ScriptedModel(tuple(call("t", **each) for each in calls), "Done"))
    tool = Tool(name="t", parameters=schema, call=echo)
    builder.with_toolset(FunctionToolset(tool)) if in_toolset else builder.with_tools(tool)
    async with builder.build() as agent:
        return [message.text for message in (await agent.run("Go")).messages if message.role == "tool"]


@pytest.mark.parametrize("in_toolset", [False, True])
@pytest.mark.parametrize(("schema", "bad"), [(TREE, {"child": {"size": "x"}}), (OLD, {"size": "x"})])
async def test_arguments_that_do_not_fit_the_schema_never_reach_the_tool(schema, bad, in_toolset):
    good, refused = await outcomes(schema, {"size": 1}, bad, in_toolset=in_toolset)
    assert good == "ran" and refused.startswith("Invalid arguments") and "size" in refused


async def test_a_remote_reference_is_not_fetched_and_the_rest_is_still_checked():
    async with ChatServer() as server:
        schema = {"properties": {"a": {"$ref": f"{server.url}/models"}}, "required": ["a"]}
        good, refused = await outcomes(schema, {"a": 1}, {})
    assert good == "ran" and refused.startswith("Invalid arguments") and not server.probes


async def test_an_oversized_result_is_cut_between_characters_with_a_note():
    def read(count: int) -> str:
        return "é" * count

    model = ScriptedModel((call("read", count=5), call("read", count=6)), "Done")
    async with (
        AgentBuilder().with_model(model).with_tools(read).with_limits(tool_result_bytes=11).build() as agent
    ):
        await agent.run("Go")
    whole, cut = (message.text for message in model.requests[1].messages[-2:])
    assert whole == "ééééé" and cut.startswith("ééééé\n[The result was truncated") and "11 of 12 bytes" in cut


async def test_a_tool_reports_progress_from_its_thread():
    def work(context: ToolContext) -> str:
        context.progress(1, 2, "half")
        return "ok"

    builder = AgentBuilder().with_model(ScriptedModel(call("work"), "Done")).with_tools(work)
    async with builder.build() as agent, agent.start("Go") as run:
        started, progress, _ = [event async for event in run if event.type.startswith("tool_")]
    assert (progress.call_id, progress.done, progress.total, progress.text) == (started.call.id, 1, 2, "half")
    assert Event.from_dict(progress.to_dict()) == progress
