"""An ACP agent that takes each turn from a script: a JSON list of turns, each a list of steps."""

import json
import os
import subprocess
import sys

turns = json.loads(sys.argv[1])
heard = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(fields):
    send(method="session/update", params={"sessionId": "s", "update": fields})


def say(text):
    update({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})


def take_turn():
    for step, value in turns.pop(0):
        if step == "say":
            say(json.dumps(heard) if value is None else value)
        elif step == "update":
            update(value)
        elif step == "ask":
            options = [{"optionId": kind, "name": kind, "kind": kind} for kind in value]
            call = {"toolCallId": "1", "title": "remove", "rawInput": {"n": len(heard)}}
            params = {"sessionId": "s", "toolCall": call, "options": options}
            send(id="q", method="session/request_permission", params=params)
            heard.append(json.loads(input())["result"]["outcome"].get("optionId"))
        elif step == "die":
            subprocess.Popen(["sleep", "600"])
            print(value, file=sys.stderr, flush=True)
            os._exit(3)
        else:
            return {step: value}
    return {"result": {"stopReason": "end_turn"}}


print("A banner, which is no message.", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": "s"})
    elif request["method"] == "session/load":
        send(id=request["id"], error={"code": -32002, "message": "no such session"})
    elif request["method"] == "session/prompt":
        heard.append(request["params"]["prompt"][0]["text"])
        send(id=request["id"], **take_turn())
