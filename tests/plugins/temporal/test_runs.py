import asyncio
import base64
import json
import re
import shlex
import subprocess

import pytest
from temporalio.client import Client

from agentkit import (
    AgentBuilder,
    AgentError,
    Cancel,
    InjectMessage,
    Pause,
    RespondToApproval,
    Resume,
    UpdateBudget,
)
from agentkit.audit import read_journal, verify
from agentkit_temporal import connect
from tests.support.command import agentkit
from tests.support.temporal import SECRET, until

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("temporal")]


def submit(fleet, *words, **options):
    return agentkit("submit", fleet.file, *words, "--temporal", fleet.address, **options)


async def failure(awaitable):
    with pytest.raises(AgentError) as caught:
        await awaitable
    return caught.value


async def held(fleet, order):
    await asyncio.to_thread(until, lambda: order in fleet.lines("held"))


async def test_one_id_runs_once_also_after_it_has_finished(fleet):
    fleet.start()
    async with connect(fleet.file, fleet.address) as client:
        runs = await asyncio.gather(*(client.submit("do charge a", id=fleet.name) for _ in range(3)))
        results = [await run.result() for run in runs]
        results.append(await (await client.submit("do charge b", id=fleet.name)).result())
        steps = [message.role async for message in (await client.get(fleet.name)).steps()]
        assert (await failure(client.submit("do charge c", id=fleet.name, user="other"))).kind == "conflict"
        assert (await failure(runs[0].intervene(Pause()))).kind == "closed"
    assert {(each.output, each.run_id) for each in results} == {("done receipt-a", results[0].run_id)}
    assert fleet.lines() == ["charge a"]
    assert steps == ["user", "assistant", "tool", "assistant"]
    audit = results[0].audit
    async with AgentBuilder.from_file(fleet.file).store_only().build() as agent:
        journal = await read_journal(await agent.conversations.store(), audit.run_id)
    assert verify(journal, public_key=audit.public_key, run_id=audit.run_id)[0]["data"]["attempt"] == 1


async def test_errors_keep_their_kind_and_temporal_sees_no_content(fleet):
    fleet.start()
    prompts = ["do charge canary, fail authentication_rejected", "do charge canary, flake 2"]
    async with connect(fleet.file, fleet.address) as client:
        bad, flaky = [await client.submit(prompt, user="canary") for prompt in prompts]
        error = await failure(bad.result())
        assert (await flaky.result()).output == "done receipt-canary"
    assert (error.kind, error.detail, error.http_status) == ("integration", "authentication_rejected", 401)
    assert [fleet.lines("requests").count(prompt) for prompt in prompts] == [2, 3]
    assert fleet.lines() == ["charge canary"] * 2
    server, seen = await Client.connect(fleet.address), ""
    for run in (bad, flaky):
        events = server.get_workflow_handle(run.id).fetch_history_events(wait_new_event=True)
        seen += "".join([str(event.SerializeToString()) async for event in events])
    assert "authentication_rejected" in seen
    assert not re.search(f"canary|outside text|{SECRET}|{base64.b64encode(b'canary').decode()}", seen)


async def test_a_run_that_awaits_approval_holds_no_worker(fleet):
    fleet.start("--concurrency", 1)
    async with connect(fleet.file, fleet.address) as client:
        run = await client.submit("do refund a, refund b")
        (call,) = (await failure(run.result())).pending
        assert (await (await client.submit("do say free")).result()).output == "free"
        await run.intervene(RespondToApproval(call.id, True))
        assert (await failure(run.intervene(RespondToApproval(call.id, False)))).kind == "conflict"
        (second,) = (await failure(run.result())).pending
        assert await run.pending() == [second]
        await run.intervene(InjectMessage("hurry"))
        await run.intervene(RespondToApproval(second.id, False, "too old"))
        assert re.fullmatch("done refunded-a .*too old hurry", (await run.result()).output)

        cancelled = await client.submit("do refund c", conversation="c")
        await failure(cancelled.result())
        assert (
            await failure((await client.submit("do say no", conversation="c")).result())
        ).kind == "conflict"
        await cancelled.intervene(Cancel())
        assert (await failure(cancelled.result())).kind == "cancelled"
        assert (await (await client.submit("do say yes", conversation="c")).result()).output == "yes"
    assert fleet.lines() == ["refund a"]


async def test_commands_reach_a_live_run_and_runs_of_a_conversation_take_turns(fleet):
    fleet.start()
    async with connect(fleet.file, fleet.address) as client:
        run = await client.submit("do hold a", conversation="c", user="u")
        await held(fleet, "a")
        later = await client.submit("do hold b", conversation="c", user="u")
        for command in (Pause(), InjectMessage("thanks"), Resume()):
            await run.intervene(command)
        assert (await failure(run.intervene(UpdateBudget(turns=-1)))).kind == "invalid_input"
        assert fleet.lines("held") == ["a"]
        fleet.release("a")
        await held(fleet, "b")
        await later.intervene(Cancel())
        assert (await failure(later.result())).kind == "cancelled"
        result = await run.result()
        assert (result.output, result.messages[0].text) == ("done released thanks", "do hold a")
        async with AgentBuilder.from_file(fleet.file).store_only().build() as agent:
            assert [each.status for each in await agent.conversations.runs("c", user="u")] == [
                "completed",
                "cancelled",
            ]
            await agent.forget(user="u")
        assert (await failure(client.get(run.id))).detail == "run_not_found"


async def test_sigterm_lets_runs_end_and_hands_on_those_that_do_not(fleet):
    first = fleet.start("--drain", 2)
    async with connect(fleet.file, fleet.address) as client:
        quick, slow = [await client.submit(f"do charge {each}, hold {each}") for each in "ab"]
        await held(fleet, "a"), await held(fleet, "b")
        await slow.intervene(InjectMessage("once"))
        first.terminate()
        until(lambda: "Draining" in first.log.read_text())
        fleet.release("a")
        assert (await quick.result()).output == "done receipt-a released"
        assert await asyncio.to_thread(first.wait) == 0
        fleet.release("b")
        fleet.start()
        assert (await slow.result()).output == "done receipt-b released once"
    assert sorted(fleet.lines()) == ["charge a", "charge b"]


async def test_dead_workers_runs_move_on_with_no_step_or_decision_repeated(fleet):
    schema = fleet.folder / "answer.json"
    schema.write_text('{"type": "object"}')
    fleet.write(audit={"store": "script"}, output="answer.json")
    first = fleet.start()
    async with connect(fleet.file, fleet.address) as client:
        decided = await client.submit('do refund a, hold a, say {"n": 1}')
        (call,) = (await failure(decided.result())).pending
        await decided.intervene(RespondToApproval(call.id, True))
        await held(fleet, "a")
        answered = await client.submit('do say {"n": 2}')
        assert await asyncio.to_thread(first.wait) == 9
        fleet.release("a")
        fleet.start()
        assert [(await run.result()).output for run in (decided, answered)] == [{"n": 1}, {"n": 2}]
    assert fleet.lines() == ["refund a"]
    assert fleet.lines("requests").count('do say {"n": 2}') == 1


async def test_a_team_is_served_through_handoffs_and_a_delegates_approval(fleet):
    agents = {
        "triage": fleet.member(tools=[], handoff=["billing"], delegate=["billing"]),
        "billing": fleet.member(audit=True),
    }
    fleet.write(agents=agents, policy="allow_all")
    fleet.start()
    async with connect(fleet.file, fleet.address) as client:
        for prompt, agent in (
            ("do handoff_to_billing -, refund a", "billing"),
            ("do delegate_to_billing do refund b", "triage"),
        ):
            run = await client.submit(prompt)
            (call,) = (await failure(run.result())).pending
            await run.intervene(RespondToApproval(call.id, True))
            result = await run.result()
            assert (result.agent, result.audit.path) == (agent, None)
            assert result.output.endswith(f"refunded-{prompt[-1]}")
    assert fleet.lines() == ["refund a", "refund b"]


def test_submit_answers_as_run_does_with_no_model_key(fleet):
    fleet.write(audit={"directory": "journals"})
    fleet.start()
    done = submit(fleet, input="do charge a\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, "done receipt-a\n", '-> charge {"order":"a"}\n')
    failed = submit(fleet, "do fail quota_exceeded", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["error"]["detail"]) == (1, "quota_exceeded")
    waiting = submit(fleet, "do refund a", "--json")
    report = json.loads(waiting.stdout)
    assert (waiting.returncode, report["pending"][0]["arguments"]) == (1, {"order": "a"})
    approved = subprocess.run(shlex.split(report["resume"]), capture_output=True, timeout=60, check=True)
    assert json.loads(approved.stdout)["output"] == "done refunded-a"
    assert len(list(fleet.folder.glob("journals/*.jsonl"))) == 4


@pytest.mark.parametrize(
    ("words", "store"), [(["worker"], None), (["worker"], "memory"), (["submit", "Hi"], None)]
)
def test_a_store_in_memory_is_refused_with_the_reason(fleet, words, store):
    fleet.write(store=store)
    done = agentkit(words[0], fleet.file, *words[1:], "--temporal", fleet.address)
    assert done.returncode == 2
    assert "memory of one process" in done.stderr and "postgres" in done.stderr


def test_submit_attaches_to_a_run_denies_its_call_and_cancels_it(fleet):
    def on(*words):
        done = submit(fleet, *words, "--id", fleet.name, "--json")
        return done.returncode, json.loads(done.stdout)

    fleet.start()
    _, first = on("do refund a, refund b")
    status, attached = on("--attach")
    assert (status, attached["pending"]) == (1, first["pending"])
    status, denied = on(f"--deny={first['pending'][0]['id']}")
    assert (status, denied["pending"][0]["arguments"]) == (1, {"order": "b"})
    status, cancelled = on("--cancel")
    assert (status, cancelled["error"]["kind"]) == (1, "cancelled")
    assert fleet.lines() == []
