"""An app server that answers every turn with a greeting, and refuses to be steered."""

import json
import sys

THREAD = {"threadId": "t"}


def send(**message):
    print(json.dumps(message), flush=True)


def take_turn(number, params):
    turn = {"id": f"turn{number}", "status": "completed"}
    send(id=number, result={"turn": turn})
    send(method="turn/started", params=THREAD | {"turn": turn})
    heard = {"type": "userMessage", "id": f"user{number}", "clientId": params["clientUserMessageId"]}
    send(method="item/completed", params=THREAD | {"item": heard})
    said = {"type": "agentMessage", "id": f"agent{number}", "text": "Hello."}
    send(method="item/agentMessage/delta", params=THREAD | {"itemId": said["id"], "delta": "Hello."})
    send(method="item/completed", params=THREAD | {"item": said})
    send(method="turn/completed", params=THREAD | {"turn": turn})


for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        send(id=request["id"], result={})
    elif request["method"] in ("thread/start", "thread/resume"):
        send(id=request["id"], result={"thread": {"id": "t"}, "model": "scripted"})
    elif request["method"] == "turn/start":
        take_turn(request["id"], request["params"])
    elif "id" in request:
        send(id=request["id"], error={"code": -32600, "message": "no active turn"})
