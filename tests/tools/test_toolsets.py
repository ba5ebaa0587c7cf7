import re

import pytest

from agentkit import AgentBuilder, AgentError, FunctionToolset, tool
from agentkit.testing import ScriptedModel


def search():
    return "found"


def delete():
    return "deleted"


def builder(*replies, use=None, **options):
    model = ScriptedModel(*replies, "done", repeat=True)
    return (
        AgentBuilder("a")
        .with_model(model)
        .with_toolset("hub", use=use or FunctionToolset(search, delete), **options)
    )


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["search", "delete"]),
        ({"prefix": "gh"}, ["gh_search", "gh_delete"]),
        ({"include": ["search"]}, ["search"]),
        ({"include": []}, []),
        ({"exclude": ["delete"]}, ["search"]),
        ({"include": ["search", "delete"], "exclude": ["delete"]}, ["search"]),
        ({"prefix": "gh", "exclude": ["delete"]}, ["gh_search"]),
        ({"prefix": "gh", "include": ["gh_search"]}, ["gh_search"]),
    ],
)
async def test_options_choose_and_name_the_tools(options, names):
    async with builder(**options).build() as agent:
        assert [each.name for each in agent.tools] == names


async def test_only_an_offered_name_can_be_called():
    calls = tuple(map(ScriptedModel.call, ["gh_search", "search", "gh_delete"]))
    async with builder(calls, prefix="gh", exclude=["delete"]).build() as agent:
        results = [message.parts[0] for message in (await agent.run("go")).messages[2:5]]
    assert [each.is_error for each in results] == [False, True, True]
    assert results[0].content == "found"


@pytest.mark.parametrize("key", ["include", "exclude"])
async def test_a_misspelt_name_fails_the_build(key):
    with pytest.raises(AgentError, match='did you mean "delete"') as caught:
        await builder(**{key: ["delte"]}).build()
    assert caught.value.kind == "invalid_config"


async def test_a_prefix_settles_a_clash_of_names():
    with pytest.raises(AgentError) as caught:
        await builder().with_tools(search).build()
    assert caught.value.detail == "duplicate_tool"
    async with builder(prefix="gh").with_tools(search).build() as agent:
        assert len(agent.tools) == 3


async def test_names_that_providers_refuse_are_made_safe_and_stay_distinct():
    tools = [tool(name=name)(search) for name in ("a.b", "a b", "1é", "x" * 80)]
    async with builder(use=FunctionToolset(*tools)).build() as agent:
        names = {each.name for each in agent.tools}
    assert len(names) == 4
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in names)


class Flaky(FunctionToolset):
    def __init__(self, fails):
        super().__init__(search)
        self.fails = fails

    async def __aenter__(self):
        self.step("open")
        return self

    async def __aexit__(self, *exc_info): ...

    async def tools(self, run):
        self.step("run" if run else "list")
        return await super().tools(run)

    def step(self, name):
        if name == self.fails:
            raise OSError("outside text")


@pytest.mark.parametrize("fails", ["open", "list", "run"])
async def test_a_failing_toolset_is_an_error_unless_it_is_optional(fails, caplog):
    with pytest.raises(AgentError) as caught:
        async with builder(use=Flaky(fails)).build() as agent:
            await agent.run("go")
    assert caught.value.kind == "integration"

    def offered(request):  # Each run lists again, so a toolset that failed to list can come back.
        return " ".join(each.name for each in request.tools)

    async with (
        builder(offered, use=Flaky(fails), optional=True, include=["search"])
        .with_tools(delete)
        .build() as agent
    ):
        assert (await agent.run("go")).output == ("delete search" if fails == "list" else "delete")
    assert "hub" in caplog.text and "outside text" not in caplog.text
