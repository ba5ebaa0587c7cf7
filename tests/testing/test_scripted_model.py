import pytest

from agentkit import AgentBuilder, AgentError, Message, ModelResponse, Reasoning, Usage
from agentkit.testing import ScriptedModel


def build(model):
    return AgentBuilder("a").with_model(model).build()


async def test_replies_of_each_form_come_in_order_and_requests_are_kept():
    async def later(request):
        return "d"

    model = ScriptedModel("a", Message.assistant("b"), lambda request: request.messages[-1].text, later)
    async with build(model) as agent:
        assert [(await agent.run(prompt)).output for prompt in "12c4"] == list("abcd")
    assert [request.messages[-1].text for request in model.requests] == list("12c4")


async def test_a_reply_streams_without_changing_its_text():
    async with build(ScriptedModel((Reasoning("hm"), " one\n two"))) as agent, agent.start("go") as run:
        deltas = [(event.type, event.text) async for event in run if event.type.endswith("_delta")]
    assert deltas == [("reasoning_delta", "hm"), *(("text_delta", text) for text in (" ", "one\n ", "two"))]


async def test_a_word_is_a_token_unless_the_reply_has_its_own_usage():
    own = ModelResponse(Message.assistant("a"), usage=Usage(input_tokens=70, output_tokens=9))
    async with build(ScriptedModel(["one two three", own])) as agent:
        usages = [(await agent.run("go on")).usage for _ in range(2)]
    assert [(each.input_tokens, each.output_tokens, each.requests) for each in usages] == [
        (2, 3, 1),
        (70, 9, 1),
    ]


async def test_a_script_that_runs_out_says_so_unless_it_repeats():
    async with build(ScriptedModel("a", "b", repeat=True)) as agent:
        assert [(await agent.run("go")).output for _ in range(3)] == list("abb")
    async with build(ScriptedModel()) as agent:
        with pytest.raises(AgentError, match="no reply for request 1"):
            await agent.run("go")


async def test_an_exception_in_the_script_is_raised():
    async with build(ScriptedModel(AgentError("integration", detail="quota_exceeded"))) as agent:
        with pytest.raises(AgentError) as caught:
            await agent.run("go")
    assert caught.value.detail == "quota_exceeded"


async def test_it_can_stand_for_a_model_that_takes_no_tools():
    def act(): ...

    with pytest.raises(AgentError) as caught:
        await AgentBuilder("a").with_model(ScriptedModel(features=())).with_tools(act).build()
    assert caught.value.kind == "unsupported"
