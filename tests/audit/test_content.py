"""What was said is kept only on request, beside the journal."""

import pytest

from agentkit import ToolError
from agentkit.testing import ScriptedModel
from tests.run.scenes import call

WORDS = ("INSTRUCTION", "PROMPT", "ARGUMENT", "RESULT", "ANSWER")


async def erase(journals):
    for path in journals.folder.glob("*.content"):
        path.unlink()
    for key in await journals.store.keys("content/") if journals.store else ():
        await journals.store.truncate(key, before=(await journals.store.read(key)).end)


async def talk(journals, tool, **audit):
    model = ScriptedModel(call(tool.__name__, text="ARGUMENT"), "ANSWER")
    async with journals.builder(model, tool, **audit).with_instructions("INSTRUCTION").build() as agent:
        return (await agent.run("PROMPT")).audit


async def echo(text: str) -> str:
    return "RESULT"


async def refuse(text: str) -> str:
    raise ToolError("RESULT")


async def crash(text: str) -> str:
    raise ValueError("RESULT")


@pytest.mark.parametrize("tool", [echo, refuse, crash])
async def test_no_content_is_kept_unless_asked_for(journals, tool):
    await talk(journals, tool)
    text = await journals.text()
    assert "tool_finished" in text and not [word for word in WORDS if word in text]


async def test_content_can_be_erased_and_the_journal_still_verifies(journals):
    ref = await talk(journals, echo, content=True)
    records, text = await journals.records(ref), await journals.text()
    assert all(word in text for word in WORDS)
    await erase(journals)
    text = await journals.text()
    assert not [word for word in WORDS if word in text]
    assert await journals.records(ref) == records


async def test_content_can_be_erased_while_its_run_goes_on(journals):
    async def wipe(text: str) -> None:
        await erase(journals)

    ref = await talk(journals, wipe, content=True)
    assert (await journals.data(ref, "terminated"))[0]["reason"] == "completed"
    assert "PROMPT" not in await journals.text()
