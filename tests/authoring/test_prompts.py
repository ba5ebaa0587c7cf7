from types import SimpleNamespace

from agentkit import Message
from agentkit.authoring import prompt_text


def test_a_program_that_has_the_conversation_is_still_told_what_was_recalled():
    history = [
        Message.user("Earlier."),
        Message.assistant("Yes."),
        Message.user("[Long-term memory]\nLikes tea."),
    ]
    spec = SimpleNamespace(history=history, messages=[Message.user("Now.")], output_schema=None)
    text = prompt_text(spec, with_history=False, with_instructions=False)
    assert text == "[Long-term memory]\nLikes tea.\n\nThe user's message:\nNow."
