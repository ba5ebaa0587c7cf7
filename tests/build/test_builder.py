import pytest

from agentkit import FunctionToolset
from agentkit.testing import ScriptedModel
from tests.support.packages import Recorder, build_error, builder


def one() -> int:
    return 1


def two() -> int:
    return 2


async def tool_names(given):
    async with given.build() as agent:
        return [tool.name for tool in agent.tools]


@pytest.mark.parametrize("junk", [5, object(), [5], b"x", {"a": 1}], ids=lambda junk: type(junk).__name__)
@pytest.mark.parametrize(
    "method",
    [
        "instructions",
        "model",
        "tools",
        "tool_selection",
        "approval",
        "provider",
        "toolset",
        "store",
        "memory",
        "runtime",
        "middleware",
    ],
)
async def test_a_wrong_argument_is_reported_by_build_and_not_before(method, junk):
    given = builder()
    assert getattr(given, f"with_{method}")(junk) is given
    assert (await build_error(given)).kind == "invalid_config"


async def test_tools_add_up_and_a_copy_goes_its_own_way():
    first = builder().with_tools(one)
    second = first.copy().with_tools([two])
    assert (await tool_names(first), await tool_names(second)) == (["one"], ["one", "two"])


async def test_a_repeated_name_and_a_repeated_call_replace():
    old, model = Recorder(), ScriptedModel("new", name="second")
    given = builder().with_toolset("t", use=old).with_toolset("t", use=FunctionToolset(two))
    given.with_limits(turns=-1).with_limits(retries=0).with_model(model)
    async with given.with_instructions("Old.").with_instructions("New.").build() as agent:
        await agent.run("Hi")
    request = model.requests[0]
    assert (request.messages[0].text, [tool.name for tool in request.tools], old.opens) == (
        "New.",
        ["two"],
        0,
    )


async def test_a_selection_from_an_iterator_serves_every_build():
    given = builder().with_tools(one, two).with_tool_selection(iter(["two"]))
    assert [await tool_names(given), await tool_names(given)] == [["two"], ["two"]]
    assert await tool_names(given.with_tool_selection([])) == []


async def test_a_change_after_build_is_called_does_not_reach_that_agent():
    given = builder().with_tools(one)
    building = given.build()
    given.with_tools(two)
    async with building as agent:
        assert [tool.name for tool in agent.tools] == ["one"]
