import asyncio

from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel
from tests.support.packages import Offers, Recorder, build_error, site_fixture  # noqa: F401


class Probed(ScriptedModel):
    def __init__(self, failure=None):
        super().__init__("ok")
        self.failure, self.probes = failure, 0

    async def probe(self):
        self.probes += 1
        if self.failure == "hang":
            await asyncio.Event().wait()
        if self.failure:
            raise self.failure


def among(**plugins):
    given = AgentBuilder().with_model(*(f"{name}:m:1" for name in plugins))
    for name, plugin in plugins.items():
        given.with_provider(name, use=plugin)
    return given


def serving(model):
    return Recorder(Offers(model))


def clock() -> str:
    return "noon"


async def test_the_first_usable_candidate_wins_and_later_ones_stay_closed(caplog):
    chosen, later = Probed(), serving(Probed())
    given = among(
        down=Recorder(OSError("outside")),
        rejects=serving(AgentError("unsupported", "no such model")),
        plain=serving(ScriptedModel(features=())),
        unwell=serving(Probed(AgentError("integration", detail="authentication_rejected"))),
        good=serving(chosen),
        later=later,
    )
    async with given.with_tools(clock).build() as agent:
        assert (agent.model, chosen.probes, later.opens) == ("good:m:1", 1, 0)
    reasons = {"down": "OSError", "rejects": "no such", "plain": "tools", "unwell": "authentication_rejected"}
    for (name, reason), line in zip(reasons.items(), caplog.messages, strict=True):
        assert f"{name}:m:1" in line and reason in line and "outside" not in line


async def test_a_feature_that_the_agent_does_not_need_rules_nothing_out():
    given = among(plain=serving(ScriptedModel(features=())), other=serving(Probed()))
    async with given.with_tools(clock).with_tool_selection([]).build() as agent:
        assert agent.model == "plain:m:1"


async def test_a_hung_probe_is_skipped_and_the_last_candidate_is_not_probed():
    last = Probed("hang")
    async with (
        AgentBuilder().with_model(Probed("hang"), last).with_limits(open_timeout=0.05).build() as agent
    ):
        assert (await agent.run("Hi")).output == "ok"
    assert (last.probes, len(last.requests)) == (0, 1)


async def test_a_single_remote_candidate_builds_with_no_connection():
    connections = []
    async with await asyncio.start_server(
        lambda _, writer: connections.append(writer), "127.0.0.1", 0
    ) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        given = AgentBuilder().with_provider("openai", base_url=url).with_model("openai:any")
        async with given.build() as agent:
            assert agent.model == "openai:any"
    assert connections == []


async def test_with_none_usable_the_first_error_leads_and_each_keeps_its_phase():
    rejects, down = serving(AgentError("unsupported", detail="model_not_found")), Recorder(OSError())
    error = await build_error(among(a=rejects, b=down))
    assert (error.kind, error.detail, error.phase) == ("unsupported", "model_not_found", "model_selection")
    assert [(each.kind, each.phase) for each in error.supplementary] == [("integration", "open")]
    error = await build_error(among(b=down, a=rejects))
    assert [each.phase for each in (error, *error.supplementary)] == ["open", "model_selection"]


async def test_a_candidate_without_its_extra_is_skipped_with_the_fix(site, caplog):
    site.install("acme", "import absent_library", entry_points=b"[agentkit.providers]\nheavy = acme [gpu]\n")
    async with AgentBuilder().with_model("heavy:m", ScriptedModel(name="light")).build() as agent:
        assert agent.model == "light"
    assert "acme[gpu]" in caplog.text
    error = await build_error(among(b=Recorder(OSError())).with_model("heavy:m", "b:m"))
    assert (error.detail, error.phase, len(error.supplementary)) == (
        "missing_dependency",
        "model_selection",
        1,
    )


async def test_each_candidate_without_its_extra_is_named_by_its_own_place(site):
    site.install("acme", "import absent_library", entry_points=b"[agentkit.providers]\nheavy = acme [gpu]\n")
    error = await build_error(AgentBuilder().with_model("heavy:a", "heavy:b"))
    assert "model[0]" in error.message
    assert ["model[1]" in each.message for each in error.supplementary] == [True]
