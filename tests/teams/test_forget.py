import pytest

from agentkit import AgentError
from tests.teams.crew import crew, member


async def test_a_team_forgets_one_user_in_every_store_mailbox_and_memory(tmp_path):
    sharing = member("sharing").with_recall(scopes=["user"])
    apart = member("apart").with_store("sqlite", path=tmp_path / "own.db")
    async with crew(sharing, apart).with_bus().build() as team:
        memory = {user: team._registry.current["sharing"].agent.memory(user=user) for user in ("ada", "bo")}
        for user in memory:
            await memory[user].write("Likes tea.")
            for name in team.members:
                await (await team.send(name, "Hello.", conversation="c", user=user)).result()
        await team.forget(user="ada")

        async def left(user):
            lists = [await team.conversations(name).list(user=user) for name in team.members]
            return lists, len(await memory[user].list()), bool(await team.receive(user=user))

        assert await left("ada") == ([[], []], 0, False)
        assert await left("bo") == ([["c"], ["c"]], 1, True)
        with pytest.raises(AgentError, match="user"):
            await team.forget(user=" ")
    with pytest.raises(AgentError, match="closed"):
        await team.forget(user="bo")
