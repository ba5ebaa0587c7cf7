"""Ollama's replies, for the scripted server."""

import json

from tests.support.chat_server import Raw


def line(top=None, **message):
    data = {"message": {"role": "assistant", "content": "", **message}, "done": False, **(top or {})}
    return json.dumps(data, ensure_ascii=False).encode() + b"\n"


def done(reason="stop", **message):
    return line({"done": True, "done_reason": reason, "prompt_eval_count": 10, "eval_count": 5}, **message)


def say(text="Hello"):
    return Raw(line(content=text), done())


def call(name, arguments, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


def shown(*capabilities):
    return Raw(json.dumps({"capabilities": capabilities}).encode())
