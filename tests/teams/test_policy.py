import asyncio
import sys

import pytest

from agentkit import AgentBuilder
from agentkit.teams import Match, Policy, Rule, TeamBuilder
from agentkit.testing import ScriptedModel
from tests.support.components import Scene, failure, spin
from tests.teams.crew import Stall, crew, member, playing, records, task_for, uses

ALLOW = Rule("allow")


@pytest.mark.parametrize(
    ("rules", "why"),
    [
        (None, "no rule"),
        ([Rule("allow", sender="b"), Rule("allow", recipient="b"), Rule("allow", kind="handoff")], "no rule"),
        ([ALLOW, Rule("deny", name="closed")], '"closed"'),
        ([Rule("deny"), ALLOW], "policy[0]"),
        ([Rule("allow", priority=-1), Rule("deny", recipient=["a", "b"])], "policy[1]"),
        ([Rule("allow", when=~Match(sender="user"))], "no rule"),
        ([Rule("allow", when=Match(sender="user") & Match(recipient="b"))], "no rule"),
        ([ALLOW, Rule("deny", when=Match(sender="x") | Match(recipient="a"))], "policy[1]"),
    ],
)
async def test_a_refused_message_reaches_no_model_and_names_the_rule(rules, why):
    model = ScriptedModel("ok")
    builder = TeamBuilder().with_agents(playing("a", model))
    async with (builder.with_policy(Policy(rules)) if rules else builder).build() as team:
        for attempt in (
            team.ask("a", "Hi."),
            team.send("a", "Hi."),
            team.parallel([("a", "Hi.")]),
            team.race([("a", "Hi.")]),
            team.chain(["a"], "Hi."),
        ):
            error = await failure(attempt)
            assert error.kind == "denied" and why in error.message
    assert not model.requests


async def test_the_highest_priority_decides():
    policy = Policy([Rule("deny"), Rule("allow", sender="user", recipient="a", priority=1)])
    async with crew(member("a")).with_policy(policy).build() as team:
        assert (await team.ask("a", "Hi.")).output == "a"
        assert (await failure(team.ask("a", "Hi.", sender="guest"))).kind == "denied"


async def test_one_unknown_recipient_keeps_a_whole_pattern_from_starting():
    model = ScriptedModel("ok")
    async with crew(playing("a", model)).build() as team:
        assert (await failure(team.parallel([("a", "Hi."), ("x", "Hi.")]))).kind == "denied"
        assert (await failure(team.chain(["a", "x"], "Hi."))).kind == "denied"
    assert not model.requests


@pytest.mark.parametrize("rules", [[Rule("permit")], [Rule("allow", kind="aks")], ["allow"], 3])
async def test_a_faulty_policy_fails_the_build(rules):
    assert (await failure(crew(member("a")).with_policy(Policy(rules)).build())).kind == "invalid_config"


async def test_a_member_sees_only_those_that_it_may_reach():
    model = ScriptedModel(uses(task_for("c")), repeat=True)
    builder = crew(playing("a", model), delegate=True, handoff=True).with_agents(member("b"), member("c"))
    async with builder.with_policy(Policy([ALLOW, Rule("deny", recipient="c")])).build() as team:
        assert (await team.ask("a", "Hi.")).output.startswith("Error")
        await team.add(member("d"))
        await team.ask("a", "Hi.")
    first, last = ({tool.name for tool in model.requests[place].tools} for place in (0, -1))
    assert first == {"delegate_to_b", "handoff_to_b"} and last - first == {"delegate_to_d", "handoff_to_d"}


async def test_a_replacement_inherits_no_rule_of_the_old_identity():
    async with crew(member("a"), member("b")).build() as team:
        old = team.members["a"]
        team.set_policy(Policy([Rule("allow", recipient=old), Rule("allow", sender=str(old))]))
        await team.ask("a", "Hi.")
        await team.ask("b", "Hi.", sender=old)
        assert await team.replace("a", member("a")) != old
        for to, sender in [("a", None), (old, None), ("b", "a"), ("b", old), ("b", str(old))]:
            assert (await failure(team.ask(to, "Hi.", sender=sender))).kind == "denied"


async def test_a_call_under_way_finishes_with_the_member_that_was_authorised():
    scene, stall = Scene(), Stall("old")
    async with crew(member("a", stall).with_toolset(scene.closable("t"))).build() as team:
        sent, unentered = await team.send("a", "One.", conversation="c"), team.start("a", "Hi.")
        await stall.entered()
        await team.replace(playing("a", model := ScriptedModel("new")))
        later = await team.send("a", "Two.", conversation="c")
        await spin()
        stall.released.set()
        assert [(await each).output for each in (sent, later)] == ["old", "new"]
        assert [message.text for message in model.requests[0].messages] == ["One.", "old", "Two."]
        assert not scene.closes
        async with unentered as run:
            assert (await run.result()).output == "old"
        await scene.reached("close t done")


async def test_the_journal_holds_sender_recipient_and_definition(tmp_path):
    async with crew(member("a"), member("b")).with_audit(directory=tmp_path / "j").build() as team:
        before = team.members["a"]
        data = records((await team.ask("a", "Hi.", sender="b")).audit)[0]["data"]
        assert (data["sender"], data["recipient"], data["definition_hash"]) == ("b", "a", before.definition)
        assert (await team.replace(member("a"))).definition == before.definition
        assert (await team.replace(member("a").with_instructions("Rhyme."))).definition != before.definition


async def test_of_two_that_are_added_under_one_name_one_is_refused_and_closed():
    scene = Scene()
    async with crew(member("a")).build() as team:
        adds = [team.add(member("b").with_toolset(scene.closable(name))) for name in "xy"]
        outcomes = await asyncio.gather(*adds, return_exceptions=True)
        assert [each.kind for each in outcomes if isinstance(each, Exception)] == ["invalid_config"]
        assert len(scene.closes) == 1
        assert (await failure(team.replace("c", member("c")))).kind == "invalid_config"


async def test_the_definition_covers_a_runtime_s_command_and_recall_but_no_folder_or_variable(tmp_path):
    async def definition(builder):
        async with crew(builder).build() as team:
            return team.members["a"].definition

    def program(word, **settings):
        return AgentBuilder("a").with_runtime("cli", command=[sys.executable, word], **settings)

    assert await definition(program("one")) != await definition(program("two"))
    assert await definition(program("one")) == await definition(program("one", cwd=tmp_path, env={"A": "b"}))
    assert await definition(member("a")) != await definition(member("a").with_recall(scopes=["user"]))


async def test_a_sender_may_be_an_address_but_not_huge():
    policy = Policy([ALLOW, Rule("deny", sender="bob@example.com")])
    async with crew(member("a")).with_policy(policy).build() as team:
        assert (await team.ask("a", "Hi.", sender="ada@example.com")).output == "a"
        assert (await failure(team.ask("a", "Hi.", sender="bob@example.com"))).kind == "denied"
        assert (await failure(team.ask("a", "Hi.", sender="x" * 2**20))).kind == "invalid_input"
