"""What happens between two requests, two servers, or a reader's two visits."""

import asyncio
import itertools

import pytest

from agentkit import AgentBuilder, AgentError, ToolCall, tool
from agentkit.testing import ScriptedModel
from agentkit_memory import InMemoryStore
from tests.plugins.serve.scenes import USERS, Shop, events, run, serving, texts
from tests.plugins.serve.test_approvals import decide, inbox

C = "/api/conversations/c"
held_or_stored = pytest.mark.parametrize("limits", [{}, {"replay_bytes": 0}], ids=["held", "stored"])


class Store(InMemoryStore):
    """It fails to write whatever has the text `refused`."""

    refused = None

    async def append(self, key, entries, **options):
        if self.refused and any(self.refused in bytes(each) for each in entries):
            raise AgentError("integration", "the store is down")
        return await super().append(key, entries, **options)


async def test_a_click_approves_only_the_call_that_was_shown():
    paid = []

    @tool(approval="ask")
    def refund(amount: int) -> None:
        paid.append(amount)

    def reply(request):
        last = request.messages[-1]
        return ToolCall("call_0", "refund", {"amount": int(last.text)}) if last.role == "user" else "Done."

    builder = AgentBuilder("shop").with_model(ScriptedModel(reply, repeat=True)).with_tools(refund)
    async with serving(builder, approvals="approver") as server:
        await run(server.ada, prompt="5")
        [shown] = await inbox(server.kim)
        await server.ada.delete(C)
        await run(server.ada, prompt="5000")
        assert (await decide(server.kim, shown)).status_code == 404
        [now] = await inbox(server.kim)
        assert now["call"]["id"] == shown["call"]["id"]
    assert paid == []


async def test_a_call_that_is_replaced_during_the_click_is_not_approved():
    async def context_for(user, tenant):
        await server.ada.delete(C)
        await run(server.ada, prompt="b")

    def reply(request):
        return ToolCall("call_0", "refund", {"to": request.messages[-1].text})

    @tool(approval="ask")
    def refund(to: str) -> None: ...

    builder = AgentBuilder("shop").with_model(ScriptedModel(reply, repeat=True)).with_tools(refund)
    async with serving(builder, approvals="approver", context_for=context_for) as server:
        await run(server.ada, prompt="a")
        assert (await decide(server.kim, *await inbox(server.kim))).status_code == 409
        assert [each["call"]["arguments"] for each in await inbox(server.kim)] == [{"to": "b"}]


async def test_an_approver_learns_nothing_from_a_resumption_that_fails():
    store = Store()
    async with serving(Shop().builder.with_store(store), approvals="approver") as server:
        await run(server.ada, "my-divorce", prompt="refund")
        [item] = await inbox(server.kim)
        store.refused = b'"kim"'
        answer = await decide(server.kim, item)
        assert answer.status_code == 503 and "my-divorce" not in answer.text
        assert answer.json()["error"]["usage"] is None and await inbox(server.kim) == [item]


@held_or_stored
async def test_a_reader_who_comes_back_after_a_resumption_misses_no_message(limits):
    shop = Shop()
    async with serving(shop.builder, approvals="approver", limits=limits) as server:
        await run(server.ada, prompt="refund hold", wait=False)
        first = await events(server.ada, until="message")
        shop.opened.set()
        await events(server.ada)
        await decide(server.kim, *await inbox(server.kim))
        await events(server.ada)
        rest = await events(server.ada, after=first[-1][0])
    assert texts(first + rest) == ["refund hold", "refund", "hold", "held", "refunded", "It is held"]
    assert [each["reason"] for _, each in rest if each["type"] == "stopped"] == ["suspended", "completed"]


@held_or_stored
async def test_a_resumption_gives_the_results_that_its_reader_has_not_had(limits):
    shop = Shop()
    shop.opened.set()
    async with serving(shop.builder, limits=limits) as server:
        [call] = (await run(server.ada, prompt="refund hold")).json()["pending"]
        first = await events(server.ada)
        await run(server.ada, decisions={call["id"]: True})
        rest = await events(server.ada, after=first[-1][0])
    assert texts(first + rest) == ["refund hold", "refund", "hold", "held", "refunded", "It is held"]


async def test_a_reader_who_changes_servers_gets_each_event_once():
    shop = Shop()
    shop.opened.set()
    builder = shop.builder.with_store(InMemoryStore(), owned=False)
    async with serving(builder) as live, serving(builder) as stored:
        await run(live.ada, prompt="refund hold ask")
        for until in ("started", "message", "tool_started", "approval_requested"):
            for order in itertools.product([live, stored], repeat=3):
                found = []
                for server, last in zip([*order, live], [until, "message", "message", None], strict=True):
                    found += await events(server.ada, after=found[-1][0] if found else None, until=last)
                assert texts(found) == ["refund hold ask", "refund", "hold", "ask", "held"]
                asked = [each["call"]["name"] for _, each in found if each["type"] == "approval_requested"]
                assert sorted(asked) == ["ask", "refund"]
                assert len({str(each) for _, each in found}) == len(found)


async def test_a_reader_who_comes_back_after_a_refusal_gets_no_result_twice():
    shop = Shop()
    shop.opened.set()
    async with serving(shop.builder, limits={"replay_bytes": 0}) as server:
        await run(server.ada, prompt="refund hold")
        first = (await events(server.ada))[:-1]
        await server.ada.post(f"{C}/commands", json={"type": "Cancel"})
        rest = await events(server.ada, after=first[-1][0])
        assert (
            texts(first + rest)
            == texts(await events(server.ada))
            == ["refund hold", "refund", "hold", "held"]
        )


async def test_a_resumption_during_a_reading_is_no_part_of_the_stream_before(monkeypatch):
    async with serving(Shop().builder, limits={"replay_bytes": 0}) as server:
        [call] = (await run(server.ada, prompt="refund")).json()["pending"]
        conversations = server.app.runs.agent.conversations

        async def resumed_meanwhile(*args, **owner):
            monkeypatch.undo()
            await run(server.ada, decisions={call["id"]: True})
            return await conversations.runs(*args, **owner)

        monkeypatch.setattr(conversations, "runs", resumed_meanwhile)
        assert texts(await events(server.ada)) == ["refund", "refund"]


async def test_a_repeated_request_is_not_given_a_later_run_s_calls():
    async with serving(Shop().builder) as server:
        await run(server.ada, prompt="refund", headers={"Idempotency-Key": "k"})
        await run(server.ada, prompt="ask")
        again = (await run(server.ada, prompt="refund", headers={"Idempotency-Key": "k"})).json()
    assert (again["status"], again["pending"]) == ("suspended", [])


async def test_an_end_that_the_store_missed_is_written_later():
    store = Store()
    builder = Shop().builder.with_store(store, owned=False)
    async with serving(builder) as one, serving(builder) as other:
        store.refused = b'"steps"'
        assert (await run(one.ada, prompt="Hi")).json()["output"] == "It is Hi"
        store.refused = None
        async with asyncio.timeout(20):
            assert (await events(other.ada))[-1][1]["reason"] == "completed"
        assert (await run(other.ada, prompt="More")).status_code == 200


async def test_erasing_ends_a_run_that_another_server_has():
    shop = Shop()
    builder = shop.builder.with_store(InMemoryStore(), owned=False)
    async with serving(builder) as one, serving(builder) as other:
        await run(one.ada, prompt="hold", wait=False)
        await shop.reached.wait()
        assert (await other.ada.delete(C)).status_code == 200
        assert (await one.ada.get(f"{C}/events", timeout=5)).status_code == 404
        assert (await run(one.ada, prompt="Hi")).json()["output"] == "It is Hi"


async def test_a_run_that_another_server_begins_during_an_erasure_is_erased_too(monkeypatch):
    store = Store()
    builder, append = Shop().builder.with_store(store, owned=False), store.append

    async def prompted_meanwhile(key, entries, **options):
        if key.startswith("c/"):
            monkeypatch.undo()
            assert (await run(one.ada, prompt="Again")).json()["output"] == "It is Again"
            options["expected"] = (await store.read(key)).end
        return await append(key, entries, **options)

    async with serving(builder) as one, serving(builder) as other:
        await run(one.ada, prompt="Hi")
        monkeypatch.setattr(store, "append", prompted_meanwhile)
        assert (await other.ada.delete(C)).status_code == 200
        assert [(await one.ada.get(C + path)).status_code for path in ("", "/events")] == [404, 404]


async def test_no_run_begins_on_a_desk_that_is_about_to_be_erased(monkeypatch):
    builder = Shop().builder.with_store(InMemoryStore(), owned=False)
    async with serving(builder) as one, serving(builder) as other:
        await run(one.ada, prompt="Hi")
        conversations, answers = other.app.runs.agent.conversations, []

        async def prompted_and_failed(*args, **owner):
            monkeypatch.undo()
            answers.append((await run(one.ada, prompt="Again")).status_code)
            raise AgentError("integration", "the store is down")

        monkeypatch.setattr(conversations, "delete", prompted_and_failed)
        assert (await other.ada.delete(C)).status_code == 503 and answers == [409]
        assert (await run(one.ada, prompt="Again")).status_code == 200


async def test_a_first_prompt_that_met_an_erasure_is_erased_by_the_next(monkeypatch):
    store = Store()
    builder, append = Shop().builder.with_store(store, owned=False), store.append

    async def erased_meanwhile(key, entries, **options):
        if b'"claim"' in bytes(entries[0]):
            monkeypatch.undo()
            await other.app.runs.agent.conversations.delete("c", user="ada", tenant="acme")
        return await append(key, entries, **options)

    async with serving(builder) as one, serving(builder) as other:
        monkeypatch.setattr(store, "append", erased_meanwhile)
        assert (await run(one.ada, prompt="Hi")).json()["output"] == "It is Hi"
        assert (await other.ada.delete(C)).status_code == 200
        assert (await one.ada.get(f"{C}/events")).status_code == 404


async def test_forgetting_a_user_under_a_live_run_leaves_nothing():
    shop, store = Shop(), InMemoryStore()
    async with serving(shop.builder.with_store(store, owned=False)) as server:
        await run(server.ada, prompt="hold", wait=False)
        await shop.reached.wait()
        stream = await server.app.runs.find(USERS["ada"], "c")
        await server.app.runs.agent.forget(user="ada", tenant="acme")
        shop.opened.set()
        assert (await stream.outcome()).error.kind == "conflict"
        assert [(await server.ada.get(C + path)).status_code for path in ("", "/events")] == [404, 404]
        assert (await server.ada.get("/api/conversations")).json()["items"] == []


async def test_an_inbox_that_nobody_reads_keeps_only_what_waits():
    def reply(request):
        if request.messages[-1].text == "fail":
            raise AgentError("integration", "the model is down")
        return shop.reply(request)

    shop = Shop()
    async with serving(shop.builder.with_model(ScriptedModel(reply, repeat=True))) as server:
        for conversation, prompt in zip("abbccd", ["fail", *["refund"] * 3, "Hi", "refund"], strict=True):
            await run(server.ada, conversation, prompt=prompt)
        await server.ada.delete("/api/conversations/d")
        await server.app.runs.approvals.flush()
        pointers = await server.app.runs.approvals.inbox("acme").read()
    assert [each.conversation for each in pointers.values()] == ["b"]


async def test_a_repeat_that_loses_the_race_to_another_server_gets_the_first_one_s_run():
    class Tied(InMemoryStore):
        claims = asyncio.Barrier(2)

        async def append(self, key, entries, **options):
            if b'"claim"' in entries[0]:
                await self.claims.wait()
            return await super().append(key, entries, **options)

    shop = Shop()
    builder = shop.builder.with_store(Tied(), owned=False)
    async with serving(builder) as one, serving(builder) as other:
        asks = (run(each.ada, prompt="Hi", headers={"Idempotency-Key": "k"}) for each in (one, other))
        assert [each.json().get("output") for each in await asyncio.gather(*asks)] == ["It is Hi"] * 2
    assert len(shop.model.requests) == 1


async def test_the_prompts_and_commands_of_live_runs_are_bounded():
    shop, limits = Shop(), {"body_bytes": 5000, "bytes_per_caller": 10_000, "bytes": 15_000}
    async with serving(shop.builder, limits=limits) as server:
        users, prompt = [server.ada] * 3 + [server.bob] * 2, "hold" + " " * 4000
        answers = [await run(each, f"c{n}", prompt=prompt, wait=False) for n, each in enumerate(users)]
        assert [each.status_code for each in answers] == [202, 202, 429, 202, 503]
        commands = [{"type": "InjectMessage", "text": prompt}, {"type": "Cancel"}]
        answers = [await server.ada.post(f"{C}1/commands", json=each) for each in commands]
        assert [each.status_code for each in answers] == [429, 200]
        shop.opened.set()
        await events(server.ada, "c0")
        assert (await run(server.ada, prompt=prompt)).status_code == 200


async def test_commands_for_another_server_are_bounded_before_they_are_stored():
    shop, store, limits = Shop(), Store(), {"body_bytes": 5000, "bytes_per_caller": 10_000}
    builder = shop.builder.with_store(store, owned=False)
    async with serving(builder, limits=limits) as one, serving(builder, limits=limits) as other:
        await run(one.ada, prompt="hold", wait=False)
        await shop.reached.wait()
        command = {"type": "InjectMessage", "text": "x" * 3500}
        answers = await asyncio.gather(*(other.ada.post(f"{C}/commands", json=command) for _ in range(5)))
        assert sorted(each.status_code for each in answers) == [200, 200, 429, 429, 429]
        desk = await store.read(one.app.runs.desk(USERS["ada"], "c").key)
        assert sum(command["text"].encode() in bytes(each) for each in desk.entries) == 2
        assert (await other.ada.post(f"{C}/commands", json={"type": "Cancel"})).status_code == 200


async def test_a_decision_that_waits_for_its_run_to_stop_is_checked_again():
    shop = Shop()
    async with serving(shop.builder) as server:
        await run(server.ada, prompt="refund hold", wait=False)
        call = (await events(server.ada, until="approval_requested"))[-1][1]["call"]
        runs, await_end = server.app.runs, server.app.runs._claims.await_end

        async def erased_meanwhile(claim, desk):
            shop.opened.set()
            await await_end(claim, desk)
            await runs.agent.conversations.delete("c", user="ada", tenant="acme")

        runs._claims.await_end = erased_meanwhile
        assert (await run(server.ada, decisions={call["id"]: True})).status_code == 404 and not shop.paid
