"""Scripted Responses streams for Codex, and a home folder that keeps it on loopback."""

import json
import uuid

from tests.support.chat_server import Raw, event

USAGE = {
    "input_tokens": 10,
    "input_tokens_details": {"cached_tokens": 4},
    "output_tokens": 5,
    "output_tokens_details": {"reasoning_tokens": 2},
    "total_tokens": 15,
}
CONFIG = """
model = "scripted"
model_provider = "loopback"
check_for_update_on_startup = false
web_search = "disabled"
allow_login_shell = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[features]
apps = false
plugins = false
shell_snapshot = false

[model_providers.loopback]
name = "loopback"
base_url = "{url}"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def _item(item, *between):
    added = {"type": "response.output_item.added", "item": item | {"content": [], "summary": []}}
    return [added, *between, {"type": "response.output_item.done", "item": item}]


def text(*pieces):
    content = [{"type": "output_text", "text": "".join(pieces)}]
    item = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "content": content}
    return _item(item, *({"type": "response.output_text.delta", "delta": piece} for piece in pieces))


def thought(words):
    item = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": words}]}
    return _item(item, {"type": "response.reasoning_summary_text.delta", "delta": words, "summary_index": 0})


def shell(command):
    arguments = json.dumps({"cmd": command})
    return _item(
        {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}
    )


def reply(*items, complete=True, then="end"):
    events = [
        {"type": "response.created", "response": {"id": "r"}},
        *(each for item in items for each in item),
    ]
    if complete:
        events.append({"type": "response.completed", "response": {"id": "r", "usage": USAGE}})
    return Raw(*map(event, events), then=then)


def say(*pieces):
    return reply(text(*pieces))
