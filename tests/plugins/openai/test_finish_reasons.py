import pytest

from agentkit import AgentError
from tests.run.scenes import over_wire
from tests.support.chat_server import ChatServer, Raw, event

REASONS = {
    None: "stop eos eos_token end_turn stop_sequence",
    "output_truncated": "length max_tokens max_output_tokens model_length",
    "context_overflow": "model_context_window_exceeded",
    "content_filtered": "content_filter content_filtered sensitive SAFETY blocklist",
    "service_unavailable": "error network_error insufficient_system_resource",
    "incomplete_response": "abort cancelled timeout",
}


@pytest.mark.parametrize(("detail", "reasons"), REASONS.items())
async def test_only_a_reason_that_names_no_trouble_ends_a_whole_reply(detail, reasons):
    for reason in reasons.split():
        body = event({"choices": [{"delta": {"content": "Half"}, "finish_reason": reason}]})
        async with ChatServer(Raw(body)) as server, over_wire(server, retries=0) as agent:
            try:
                assert ((await agent.run("Go.")).output, None) == ("Half", detail), reason
            except AgentError as error:
                assert error.detail == detail, reason
