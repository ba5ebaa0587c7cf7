"""Journals in a directory or in a store, whose writes a test can watch, fail or hold."""

import asyncio
import json
import os

import pytest

from agentkit import AgentBuilder
from agentkit.audit import read_journal, verify
from tests.support.stores import RiggedStore


class Journals:
    """`on_write(types)` is awaited during each write, with the types of the records that the write adds."""

    def __init__(self, folder, in_store):
        self.folder, self.store = folder, RiggedStore() if in_store else None
        self.on_write = None
        self.durable = []
        if self.store:
            self.store.rig["append"] = self._append

    def builder(self, model=None, *tools, **audit):
        place = {"store": self.store, "owned": False} if self.store else {"directory": self.folder}
        builder = AgentBuilder("clerk").with_tools(*tools).with_audit(**place, **audit)
        return builder.with_model(model) if model else builder

    async def records(self, ref):
        source = await read_journal(self.store, ref.run_id) if self.store else ref.path
        return verify(source, public_key=ref.public_key, run_id=ref.run_id)

    async def data(self, ref, type):
        return [record["data"] for record in await self.records(ref) if record["type"] == type]

    async def types(self, ref):
        return [record["type"] for record in await self.records(ref)]

    async def text(self):
        """All that audit has written."""
        if self.store:
            return json.dumps(await self.store.entries())
        return "".join(path.read_text() for path in self.folder.iterdir())

    async def _append(self, true, key, entries, *, expected):
        types = [json.loads(entry)["type"] for entry in entries] if key.startswith("journal/") else []
        if self.on_write:
            await self.on_write(types)
        await true(key, entries, expected=expected)
        self.durable += types

    def watch_syncs(self, monkeypatch, loop):
        true = os.fsync

        def fsync(descriptor):
            found = os.fstat(descriptor)
            paths = [path for path in self.folder.glob("*.jsonl") if os.path.samestat(path.stat(), found)]
            types = [json.loads(line)["type"] for path in paths for line in path.read_bytes().splitlines()]
            if paths and self.on_write:
                # This needs the event loop, so it would time out if syncing blocked that.
                asyncio.run_coroutine_threadsafe(self.on_write(types[len(self.durable) :]), loop).result(20)
            true(descriptor)
            self.durable = types or self.durable

        monkeypatch.setattr(os, "fsync", fsync)


@pytest.fixture(params=["directory", "store"])
async def journals(request, tmp_path, monkeypatch):
    journals = Journals(tmp_path / "journals", request.param == "store")
    journals.watch_syncs(monkeypatch, asyncio.get_running_loop())
    return journals
