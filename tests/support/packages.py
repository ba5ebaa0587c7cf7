"""Plugins for tests: installed packages on `sys.path`, and small ones given in code."""

import contextlib
import importlib
import sys
import textwrap

import pytest

import agentkit
from agentkit import AgentBuilder, AgentError
from agentkit.testing import ScriptedModel

TOOLSET = '''
import contextlib, agentkit

def forecast(city: str) -> str:
    """Tell the weather."""
    return "sunny"

@agentkit.hookimpl
@contextlib.asynccontextmanager
async def agentkit_open_toolset():
    yield agentkit.FunctionToolset(forecast)
'''


class Site:
    """A folder of packages, laid out as an installer leaves them."""

    def __init__(self, folder):
        self.folder, self.modules = folder, []

    def install(self, package, source=TOOLSET, *, name="weather", target=None, entry_points=None):
        self.modules.append(package)
        (self.folder / f"{package}.py").write_text(textwrap.dedent(source))
        info = self.folder / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        text = entry_points or f"[agentkit.toolsets]\n{name} = {target or package}\n".encode()
        (info / "entry_points.txt").write_bytes(text)
        importlib.invalidate_caches()


@pytest.fixture(name="site")
def site_fixture(tmp_path, monkeypatch):
    site = Site(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield site
    for name in site.modules:
        sys.modules.pop(name, None)


class Recorder:
    """A provider or toolset plugin that yields `value`, or raises it, and counts its opens."""

    def __init__(self, value=None):
        self.value, self.opens = value or agentkit.FunctionToolset(), 0

    @contextlib.asynccontextmanager
    async def _open(self):
        self.opens += 1
        if isinstance(self.value, BaseException):
            raise self.value
        yield self.value

    @agentkit.hookimpl
    def agentkit_open_provider(self):
        return self._open()

    @agentkit.hookimpl
    def agentkit_open_toolset(self):
        return self._open()


class Offers:
    """A provider that gives `model` for any name, or raises it."""

    def __init__(self, model):
        self._model = model

    async def model(self, name):
        if isinstance(self._model, BaseException):
            raise self._model
        return self._model


def builder():
    return AgentBuilder().with_model(ScriptedModel("ok", repeat=True))


async def build_error(given):
    with pytest.raises(AgentError) as caught:
        await given.build()
    assert caught.value.operation == "build"
    return caught.value
