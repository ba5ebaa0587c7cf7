import pytest

from agentkit import AgentError, Command, Event, Message


@pytest.mark.parametrize("kind", [Message, Command, Event, AgentError])
@pytest.mark.parametrize(
    "data",
    [None, "private", {}, {"type": "Cancel", "role": "user", "kind": "private", "parts": [["private"]]}],
)
def test_data_of_another_shape_is_invalid_input(kind, data):
    with pytest.raises(AgentError, match="to_dict") as caught:
        kind.from_dict(data)
    assert caught.value.kind == "invalid_input"
    assert "private" not in str(caught.value)
