import pytest

from agentkit import AgentBuilder, FunctionToolset
from tests.support.packages import Recorder, build_error, builder


def search(query: str) -> str:
    """Search."""
    return query


class OwnToolsRuntime:
    capabilities = frozenset()
    accepts_tools = False

    def start(self, spec):
        raise AssertionError("it must not start")


async def test_every_problem_is_reported_at_once_and_nothing_opens():
    provider, toolset = Recorder(), Recorder()
    error = await build_error(
        AgentBuilder()
        .with_provider("work", use=provider)
        .with_model("work:big", "nameless", temprature=1)
        .with_toolset("fine", use=toolset)
        .with_toolset("files", root=".", rooot=".")
        .with_store("nonesuch")
        .with_tools(search, search)
        .with_approval("alow")
        .with_limits(turns=-1, timeout=0)
    )
    problems = [error, *error.supplementary]
    words = [
        "model[1]",
        "temprature",
        "rooot",
        "nonesuch",
        "two tools",
        "approval",
        "turns",
        "limits.timeout",
    ]
    assert len(problems) == len(words) and {each.kind for each in problems} == {"invalid_config"}
    assert [word for word in words if word not in str(error)] == []
    assert (provider.opens, toolset.opens) == (0, 0)


@pytest.mark.parametrize(
    "limit",
    [{"timeout": 86401}, {"timeout": float("nan")}, {"cost": float("inf")}, {"turns": True}, {"turn": 1}],
)
async def test_a_bad_limit_is_named(limit):
    error = await build_error(builder().with_limits(**limit))
    assert error.kind == "invalid_config" and f"limits.{next(iter(limit))}:" in error.message


async def test_a_later_candidates_settings_are_checked_too():
    first = Recorder()
    given = builder().with_provider("a", use=first).with_provider("openai", base_ur="x")
    assert "base_ur" in str(await build_error(given.with_model("a:one", "openai:two")))
    assert first.opens == 0


async def test_tools_for_a_runtime_that_takes_none_are_unsupported():
    toolset = Recorder()
    error = await build_error(AgentBuilder().with_runtime(OwnToolsRuntime()).with_toolset("t", use=toolset))
    assert (error.kind, toolset.opens) == ("unsupported", 0)


@pytest.mark.parametrize("selection", [None, []])
async def test_two_tools_with_one_name_name_both_sources(selection):
    given = builder().with_toolset("web", use=FunctionToolset(search)).with_tool_selection(selection)
    rivals = {
        "tools[0]": given.copy().with_tools(search),
        "toolsets.docs": given.copy().with_toolset("docs", use=FunctionToolset(search)),
    }
    for source, rival in rivals.items():
        error = await build_error(rival)
        assert (error.kind, error.detail) == ("invalid_config", "duplicate_tool")
        assert source in error.message and "toolsets.web" in error.message


async def test_a_prefix_keeps_two_tools_apart():
    given = builder().with_tools(search).with_toolset(FunctionToolset(search), prefix="gh")
    async with given.build() as agent:
        assert [tool.name for tool in agent.tools] == ["search", "gh_search"]


async def test_a_selected_tool_must_exist():
    for given in (builder().with_tools(search), builder().with_toolset(FunctionToolset(search))):
        error = await build_error(given.with_tool_selection(["serch"]))
        assert (error.kind, error.detail) == ("invalid_config", None)
        assert '"serch"; did you mean "search"' in error.message
