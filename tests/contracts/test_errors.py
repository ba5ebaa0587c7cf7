import json
import pickle
import traceback

import pytest

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel
from tests.support.packages import Offers, Recorder, build_error, builder

OUTSIDE = "words-" + "from-outside"
FIELDS = {
    "detail": "quota_exceeded",
    "http_status": 429,
    "retryable": True,
    "retry_after": 7.0,
    "hint": "Wait.",
}


@pytest.fixture(autouse=True)
def no_debug(monkeypatch):
    monkeypatch.delenv("AGENTKIT_DEBUG", raising=False)


class FailingToolset:
    def __init__(self, failure):
        self.failure = failure

    async def tools(self, run):
        raise self.failure


async def failure_in(phase, failure):
    if phase == "request":
        async with AgentBuilder().with_model(ScriptedModel(failure)).with_limits(retries=0).build() as agent:
            with pytest.raises(AgentError) as caught:
                await agent.run(OUTSIDE)
        return caught.value
    if phase == "tool_listing":
        return await build_error(builder().with_toolset(FailingToolset(failure)))
    provider = Recorder(failure if phase == "open" else Offers(failure))
    return await build_error(AgentBuilder().with_provider("p", use=provider).with_model("p:m"))


def all_that_shows(error):
    chain = (error.__cause__, error.__context__, error.cause)
    forms = (error, repr(error), error.args, json.dumps(error.to_dict()), pickle.dumps(error), chain)
    return "".join([*map(str, forms), *traceback.format_exception(error)])


every_phase = pytest.mark.parametrize("phase", ["open", "model_selection", "tool_listing", "request"])


@every_phase
async def test_a_plugins_classification_survives(phase):
    inner = AgentError("denied", cause=AgentError("limit"), supplementary=[AgentError("closed")], **FIELDS)
    error = await failure_in(phase, inner)
    assert error.kind == "denied" and {name: getattr(error, name) for name in FIELDS} == FIELDS
    assert (error.operation, error.phase) == ("run" if phase == "request" else "build", phase)
    assert error.cause is inner and (inner.operation, inner.phase) == (None, None)
    assert (inner.cause.kind, [each.kind for each in inner.supplementary]) == ("limit", ["closed"])


@pytest.mark.parametrize("phase", ["open", "model_selection", "request"])
@pytest.mark.parametrize(
    ("kind", "detail"),
    [
        ("cancelled", "remote_cancelled"),
        ("conflict", "remote_conflict"),
        ("timeout", "remote_deadline_exceeded"),
    ],
)
async def test_a_providers_own_endings_are_told_apart_from_ours(phase, kind, detail):
    error = await failure_in(phase, AgentError(kind))
    assert (error.kind, error.detail, error.cause.kind) == ("integration", detail, kind)


async def test_a_classification_is_found_inside_a_group():
    error = await failure_in("open", ExceptionGroup(OUTSIDE, [OSError(OUTSIDE), AgentError("denied")]))
    assert error.kind == "denied" and OUTSIDE not in all_that_shows(error)


@every_phase
@pytest.mark.parametrize("kind", [RuntimeError, TimeoutError, SystemExit])
async def test_outside_text_shows_only_when_revealed(phase, kind, caplog):
    caplog.set_level("DEBUG", "agentkit")
    error = await failure_in(phase, kind(OUTSIDE))
    assert error.kind == "integration" and kind.__name__ in error.message
    assert OUTSIDE not in all_that_shows(error) + caplog.text
    assert "reveal()" in str(error) and OUTSIDE in error.reveal() and "Traceback" in error.reveal()


async def test_what_a_plugin_chained_is_hidden_and_can_be_revealed():
    with pytest.raises(AgentError) as caught:
        raise AgentError("denied") from OSError(OUTSIDE)
    error = await failure_in("open", caught.value)
    assert OUTSIDE not in all_that_shows(error) + all_that_shows(error.cause)
    assert OUTSIDE in error.reveal()


async def test_events_and_logs_hold_no_outside_text(caplog):
    def fails() -> str:
        raise OSError(OUTSIDE)

    model = ScriptedModel(ScriptedModel.call("fails"), RuntimeError(OUTSIDE))
    async with AgentBuilder().with_model(model).with_tools(fails).build() as agent, agent.start("Hi") as run:
        events = [event async for event in run]
    assert [OUTSIDE in event.error.reveal() for event in events if getattr(event, "error", None)] == [
        True
    ] * 2
    assert OUTSIDE not in repr(events) + json.dumps([event.to_dict() for event in events]) + caplog.text


def test_the_debug_variable_shows_outside_text_with_secrets_masked(monkeypatch):
    error = AgentError("integration", native=f"{OUTSIDE} sk-abcdefghijklmnop \x1b[2J")
    monkeypatch.setenv("AGENTKIT_DEBUG", "1")
    assert f"{OUTSIDE} *** \\x1b[2J" in str(error)
    assert OUTSIDE not in repr(error) + json.dumps(error.to_dict())


def test_an_error_with_nothing_to_reveal_does_not_say_that_it_has():
    assert (
        str(AgentError("limit", "too many turns", hint="Raise it."))
        == "too many turns [limit]\nHint: Raise it."
    )


def test_a_pickle_keeps_the_classification():
    error = AgentError(
        "denied", "no", cause=AgentError("limit"), supplementary=[AgentError("closed")], **FIELDS
    )
    assert pickle.loads(pickle.dumps(error)).to_dict() == error.to_dict()


def test_the_kinds_are_closed():
    with pytest.raises(ValueError, match="oops"):
        AgentError("oops")


def test_another_exception_among_the_supplementary_becomes_outside_text():
    error = AgentError("integration", supplementary=[ValueError("private")])
    assert "private" not in f"{error} {error.to_dict()}" and "private" in error.reveal()
