"""A2A, through the client of `a2a-sdk`."""

import asyncio
import contextlib
import uuid

import httpx
import pytest
from a2a import types
from a2a.client import A2AClientError, ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic import BaseModel

from agentkit import AgentBuilder, AgentError, File, Message, ToolCall
from agentkit.testing import ScriptedModel
from agentkit_protocols.a2a_tasks import Task, Tasks
from agentkit_serve import Caller
from tests.plugins.protocols.scenes import stored_texts, team_around
from tests.plugins.serve.scenes import Shop, events, serving
from tests.support.stores import RiggedStore
from tests.support.temporal import SECRET, Fleet, running_temporal

both_ways = pytest.mark.parametrize("streaming", [False, True])


@contextlib.asynccontextmanager
async def connect(server, token="ada", **config):
    async with httpx.AsyncClient(
        headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=60
    ) as http:
        settings = ClientConfig(httpx_client=http, **config)
        yield await create_client(server.url, settings)


def request(*parts, **names):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts, **names}
    return ParseDict({"message": message}, types.SendMessageRequest())


async def gathered(responses):
    """The task as a client builds it from the updates."""
    async for response in responses:
        [(kind, value)] = MessageToDict(response).items()
        if kind == "task":
            task = value
        elif kind == "statusUpdate":
            task["status"] = value["status"]
        elif value.get("append"):
            task["artifacts"][0]["parts"] += value["artifact"]["parts"]
        else:
            task["artifacts"] = [value["artifact"]]
    return task


async def send(client, *parts, **names):
    return await gathered(client.send_message(request(*parts, **names)))


async def get(client, task):
    return MessageToDict(await client.get_task(types.GetTaskRequest(id=task["id"])))


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def answer(task):
    assert state(task) == "COMPLETED"
    return "".join(part["text"] for part in task["artifacts"][0]["parts"])


def note(task):
    return task["status"]["message"]["parts"][0]["text"]


async def test_anybody_can_read_the_card_which_has_the_public_address():
    async with serving(Shop().builder, public_url="https://example.com/shop/") as server:
        card = ParseDict((await server.nobody.get("/.well-known/agent-card.json")).json(), types.AgentCard())
        assert (card.name, card.supported_interfaces[0].url) == ("shop", "https://example.com/shop/a2a")
        assert (await server.nobody.post("/a2a", json={})).status_code == 401


async def test_a_client_may_keep_the_card():
    async with serving(Shop().builder) as server:
        first = await server.nobody.get("/.well-known/agent-card.json")
        again = await server.nobody.get(first.url, headers={"if-none-match": first.headers["etag"]})
        assert "max-age" in first.headers["cache-control"] and (again.status_code, again.content) == (
            304,
            b"",
        )


async def test_a_task_has_the_time_of_its_last_change_for_all_who_ask():
    async with serving(Shop().builder) as server, connect(server) as client:
        task, other = await send(client, "refund"), await send(client, "one")
        assert task["status"] == (await get(client, task))["status"]
        done = await send(client, "yes", taskId=task["id"])
        since = ParseDict({"statusTimestampAfter": other["status"]["timestamp"]}, types.ListTasksRequest())
        listed = MessageToDict(await client.list_tasks(since))["tasks"]
        assert [(each["id"], each["status"]) for each in listed] == [
            (each["id"], each["status"]) for each in (done, other)
        ]


@pytest.mark.parametrize(
    ("prompt", "then", "end"),
    [
        ("refund", "yes", "COMPLETED"),
        ("refund hold", "yes", "COMPLETED"),
        ("refund ask", "yes", "INPUT_REQUIRED"),
        ("refund", "cancel", "CANCELED"),
        ("refund", "delete", "CANCELED"),
    ],
)
async def test_who_subscribes_to_a_task_that_waits_hears_how_it_goes_on(prompt, then, end):
    shop = Shop()
    async with (
        serving(shop.builder) as server,
        connect(server, streaming=False, polling=True) as polling,
        connect(server) as client,
    ):
        shop.opened.set()
        task, states = await send(client, prompt), []
        shop.opened.clear()

        async def following():
            async for response in client.subscribe(types.SubscribeToTaskRequest(id=task["id"])):
                yield response
                states.append(response.WhichOneof("payload"))
                if len(states) > 1:
                    shop.opened.set()
                elif then == "cancel":
                    await client.cancel_task(types.CancelTaskRequest(id=task["id"]))
                elif then == "delete":
                    await server.ada.delete(f"/api/conversations/{task['contextId']}")
                else:
                    await send(polling, then, taskId=task["id"])

        followed = await gathered(following())
        assert (state(followed), states[-1]) == (end, "status_update")
        if end == "COMPLETED":
            assert answer(followed) == answer(await get(client, task))


async def subscribed(client, task, then):
    """Follow a task, and await `then()` once the subscription stands."""
    async for response in client.subscribe(types.SubscribeToTaskRequest(id=task["id"])):
        yield response
        if response.HasField("task"):
            await then()


@pytest.mark.parametrize(("prompt", "end"), [("one", "COMPLETED"), ("refund", "CANCELED")])
async def test_a_task_is_not_taken_for_the_next_one_which_is_not_stored_yet(prompt, end):
    class Slow:
        async def around_run(self, prompt, run, proceed):
            if prompt.text == "next":
                await shop.opened.wait()
            return await proceed(prompt)

    shop = Shop()
    async with (
        serving(shop.builder.with_middleware(Slow())) as server,
        connect(server, streaming=False, polling=True) as polling,
        connect(server) as client,
    ):
        task = await send(client, prompt)

        async def start_next():
            await send(polling, "next", contextId=task["contextId"])

        if end == "CANCELED":
            async with asyncio.timeout(20):
                followed = await gathered(subscribed(client, task, start_next))
            assert state(followed) == end and "artifacts" not in followed
        else:
            await start_next()
        assert state(await get(client, task)) == end
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task["id"]))


async def test_a_subscription_to_a_task_that_waits_ends_when_the_server_stops():
    async with serving(Shop().builder) as server, connect(server) as client, asyncio.timeout(20):
        task = await send(client, "refund")
        assert state(await gathered(subscribed(client, task, server.app.drain))) == "INPUT_REQUIRED"


async def away(*args, **options):
    raise AgentError("integration", "the store is away", retryable=True)


@both_ways
async def test_a_task_whose_store_goes_away_ends_as_failed(streaming):
    store = RiggedStore()

    def reply(request):
        store.rig = {"read": away, "append": away}
        raise AgentError("integration", "it is out")

    builder = AgentBuilder("a").with_model(ScriptedModel(reply)).with_store(store)
    async with serving(builder) as server, connect(server, streaming=streaming) as client:
        assert state(await send(client, "one")) == "FAILED"
        store.rig = {}


async def test_a_subscription_outlasts_a_store_that_is_away_for_a_moment():
    store, missed = RiggedStore(), asyncio.Event()

    async def read(true, key, **options):
        if not key.startswith("c/"):
            return await true(key, **options)
        store.rig = {}
        missed.set()
        await away()

    async def approve_later():
        store.rig = {"read": read}
        await missed.wait()
        await send(client, "yes", taskId=task["id"])

    async with serving(Shop().builder.with_store(store)) as server, connect(server) as client:
        task = await send(client, "refund")
        assert answer(await gathered(subscribed(client, task, approve_later))) == "It is refunded"


async def test_a_stream_leaves_out_the_history_if_asked():
    async with serving(Shop().builder) as server, connect(server) as client:
        (brief := request("one")).configuration.history_length = 0
        assert "history" not in await gathered(client.send_message(brief))
        assert "history" in await send(client, "two")


@both_ways
async def test_tasks_of_one_context_are_one_conversation(streaming):
    shop = Shop()
    async with serving(shop.builder) as server, connect(server, streaming=streaming) as client:
        first = await send(client, "one")
        again = request("two", contextId=first["contextId"])
        second, repeated = [await gathered(client.send_message(again)) for _ in "12"]
        assert (answer(first), answer(repeated), repeated["id"]) == ("It is one", "It is two", second["id"])
        assert await stored_texts(server, first["contextId"]) == ["one", "It is one", "two", "It is two"]
        assert answer(await get(client, first)) == "It is one"
        page = await client.list_tasks(types.ListTasksRequest(page_size=1))
        await send(client, "a task that comes between two pages")
        rest = await client.list_tasks(types.ListTasksRequest(page_token=page.next_page_token))
        assert [task.id for task in (*page.tasks, *rest.tasks)] == [second["id"], first["id"]]
        with pytest.raises(errors.UnsupportedOperationError, match="waits for nothing"):
            await send(client, "three", taskId=first["id"])


async def test_a_task_keeps_its_time_and_its_page_when_another_follows_it():
    async with serving(Shop().builder) as server, connect(server) as client:
        waiting, other = await send(client, "refund"), await send(client, "one")
        done = await send(client, "yes", taskId=waiting["id"])
        page = await client.list_tasks(types.ListTasksRequest(page_size=1))
        await send(client, "two", contextId=done["contextId"])
        await send(client, "three", contextId=other["contextId"])
        rest = await client.list_tasks(types.ListTasksRequest(page_token=page.next_page_token))
        assert [task.id for task in (*page.tasks, *rest.tasks)] == [done["id"], other["id"]]
        assert (await get(client, done))["status"] == done["status"]


async def test_a_task_s_stream_is_found_with_one_look_at_the_desk():
    async def read(true, key, **options):
        looks.extend([key] if key.startswith("x/") and options["start"] > 2**50 else [])
        return await true(key, **options)

    shop, store, looks = Shop(), RiggedStore(), []
    async with serving(shop.builder.with_store(store)) as server, connect(server) as client:
        task = await send(client, "refund")
        await send(client, "yes", taskId=task["id"])
        runs, caller = server.app.runs, Caller("ada", tenant="acme")
        last = await runs.find(caller, task["contextId"])
        store.rig["read"] = read
        stream = await Tasks(runs, caller).stream(Task(task["id"]))
        assert (stream.run_id, len(looks)) == (last.run_id, 1)


@both_ways
async def test_approvals_and_questions_are_answered_in_text_or_data(streaming):
    shop = Shop()
    async with serving(shop.builder) as server, connect(server, streaming=streaming) as client:
        task = await send(client, "refund")
        assert (state(task), note(await get(client, task))) == ("INPUT_REQUIRED", "Approve refund with {}?")
        assert "yes, but later" in answer(await send(client, "yes, but later", taskId=task["id"]))
        task = await send(client, "refund ask")
        assert shop.paid == [] and "Which size?" in note(await send(client, "Yes.", taskId=task["id"]))
        with pytest.raises(errors.InvalidParamsError, match="does not fit"):
            await send(client, "XL", taskId=task["id"])
        assert answer(await send(client, "m", taskId=task["id"])) == "It is M"
        task = await send(client, "refund")
        [call] = task["status"]["message"]["parts"][1]["data"]["pending"]
        decisions = {"data": {"decisions": {call["id"]: True}}}
        assert answer(await send(client, decisions, taskId=task["id"])) == "It is refunded"
        assert len(shop.paid) == 2


async def test_under_a_role_the_task_goes_on_once_an_approver_has_decided():
    shop = Shop()
    async with serving(team_around(shop), approvals="approver") as server, connect(server) as client:
        task = await send(client, "refund")
        assert "inbox" in note(task)
        with pytest.raises(A2AClientError, match="403"):
            await send(client, "yes", taskId=task["id"])
        [item] = (await server.kim.get("/api/approvals")).json()["items"]
        await server.kim.post(f"/api/approvals/{item['id']}", json={"approve": True})
        await events(server.ada, task["contextId"])
        assert answer(await get(client, task)) == "The shop says: It is refunded"


async def test_a_task_is_found_though_a_middleware_replaced_its_prompt():
    class Redact:
        async def around_run(self, prompt, run, proceed):
            return await proceed(Message.user("redacted"))

    async with serving(Shop().builder.with_middleware(Redact())) as server, connect(server) as client:
        assert answer(await get(client, await send(client, "secret"))) == "It is redacted"


@pytest.mark.real
async def test_a_task_that_a_worker_runs_is_approved_and_found(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    with Fleet(tmp_path, None) as shop, running_temporal() as shop.address:
        shop.start()
        async with serving(shop.file, temporal=shop.address) as server, connect(server) as client:
            task = await send(client, "do refund a, say done")
            assert (
                answer(await send(client, "yes", taskId=task["id"]))
                == answer(await get(client, task))
                == "done"
            )
        assert shop.lines() == ["refund a"]


async def test_a_task_can_be_left_followed_and_cancelled():
    shop = Shop()
    async with (
        serving(shop.builder) as server,
        connect(server, streaming=False, polling=True) as polling,
        connect(server) as client,
    ):
        for task in (await send(polling, "hold"), await send(client, "refund")):
            assert state(await get(client, task)) in ("WORKING", "INPUT_REQUIRED")
            assert (
                state(MessageToDict(await client.cancel_task(types.CancelTaskRequest(id=task["id"]))))
                == "CANCELED"
            )
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task["id"]))
        task = await send(polling, "hold")

        async def following():
            async for response in client.subscribe(types.SubscribeToTaskRequest(id=task["id"])):
                shop.opened.set()
                yield response

        assert answer(await gathered(following())) == "It is held"


async def test_another_user_finds_no_task_and_shares_no_context():
    shop = Shop()
    async with serving(shop.builder) as server, connect(server) as ada, connect(server, "bob") as bob:
        task = await send(ada, "refund")
        for attempt in (
            get(bob, task),
            send(bob, "yes", taskId=task["id"]),
            bob.cancel_task(types.CancelTaskRequest(id=task["id"])),
            gathered(bob.subscribe(types.SubscribeToTaskRequest(id=task["id"]))),
        ):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        assert not (await bob.list_tasks(types.ListTasksRequest(context_id=task["contextId"]))).tasks
        parts = {"url": f"{server.url}/a.csv"}, {"raw": "YSxi", "mediaType": "text/csv"}, {"data": {"n": 7}}
        await send(bob, *parts, contextId=task["contextId"], role="ROLE_AGENT", referenceTaskIds=[task["id"]])
        [message] = shop.model.requests[-1].messages
        assert message.role == "user" and "/a.csv" in message.parts[0].text
        assert (message.parts[1], message.parts[2].text) == (File(b"a,b", "text/csv"), '{"n":7}')
        assert (state(await get(ada, task)), shop.paid) == ("INPUT_REQUIRED", [])


@both_ways
async def test_the_artifact_is_the_answer_alone_and_a_failure_is_the_tasks(streaming):
    class Count(BaseModel):
        n: int

    def look() -> str:
        return "7"

    model = ScriptedModel(
        ("A moment.", ToolCall("1", "look")), '{"n": 7}', AgentError("integration", "it is out")
    )
    builder = AgentBuilder("a", output=Count).with_model(model).with_tools(look)
    async with serving(builder) as server, connect(server, streaming=streaming) as client:
        task = await send(client, "Count")
        assert task["artifacts"] == (await get(client, task))["artifacts"]
        assert task["artifacts"][0]["parts"] == [{"data": {"n": 7}}]
        task = await send(client, "Count")
        assert state(task) == "FAILED" and "it is out" in note(await get(client, task))


async def test_each_mistake_has_its_code():
    def call(method, **params):
        return {"json": {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}}

    hook, message = {"url": "http://127.0.0.1:9/"}, {"messageId": "1", "parts": [{"text": "Hi"}]}
    cases = [
        ({"content": b"{"}, -32700),
        ({"json": []}, -32600),
        (call("Nothing"), -32601),
        (call("SendMessage", message={"messageId": "1", "parts": []}), -32602),
        (call("ListTasks", status="TASK_STATE_RUNNING"), -32602),
        (call("ListTasks", pageToken="next"), -32602),
        (call("GetTask", id="none"), -32001),
        (call("GetExtendedAgentCard"), -32004),
        (call("SendMessage", message=message, configuration={"taskPushNotificationConfig": hook}), -32003),
        (call("message/send"), -32009),
        (call("GetTask", id="none") | {"headers": {"A2A-Version": "2.0"}}, -32009),
    ]
    async with serving(Shop().builder) as server:
        for options, code in cases:
            error = (await server.ada.post("/a2a/", **options)).json()["error"]
            assert error["code"] == code
            if code > -32100:
                [info] = error["data"]
                assert errors.JSON_RPC_ERROR_CODE_MAP[errors.A2A_REASON_TO_ERROR[info["reason"]]] == code
                assert (
                    info["@type"].endswith("/google.rpc.ErrorInfo") and info["domain"] == "a2a-protocol.org"
                )
