import pytest

from agentkit.testing import MiddlewareSuite
from tests.plugins.otel.test_telemetry import Recorder


class TestConformance(MiddlewareSuite):
    @pytest.fixture
    def config(self):
        recorder = Recorder()
        return {"use": "otel", "tracer_provider": recorder.traces, "meter_provider": recorder.meters}
