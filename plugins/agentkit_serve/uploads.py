"""An upload is a file that awaits its prompt. It is kept in the store, so that any server can take that prompt."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from agentkit import AgentError, File, Message
from agentkit.authoring import load_json
from agentkit_serve.callers import Caller
from agentkit_serve.errors import invalid
from agentkit_serve.logs import Log
from agentkit_serve.runs import Runs

_KEPT = 20


class Uploads:
    """One conversation's last uploads. An upload's id is its place in their log."""

    def __init__(self, runs: Runs, caller: Caller, conversation: str) -> None:
        self._desk, self._conversations = runs.desk(caller, conversation), runs.agent.conversations
        self._log = Log(
            runs.store, self._conversations.log_key(f"serve/files/{conversation}", **caller.owner)
        )
        self._turn = runs.uploading
        self._used: Sequence[int] = ()

    async def add(self, data: bytes, content_type: str, name: str | None) -> dict[str, Any]:
        kind, log = content_type.partition(";")[0].strip().lower(), self._log
        if not data or kind.startswith("multipart/"):
            raise invalid(
                "the body should be the file itself, and not empty", "Send no form: use --data-binary."
            )
        is_known = re.fullmatch(r"[\w.+-]{1,100}/[\w.+-]{1,100}", kind) and not re.search(
            "octet-stream|urlencoded", kind
        )
        file = File(data, kind, name=name) if is_known else File.from_bytes(data, name=name)
        await self._conversations.attach(self._desk.conversation, log.key, **self._desk.owner)
        async with self._turn:  # On its way to the store, a file takes several times its size.
            log.end = (await log.store.read(log.key, start=2**53, limit=1)).end
            await log.add({"type": "file", "message": Message("user", [file]).to_dict()})
            log.records.clear()
        if log.end > _KEPT:
            await log.store.truncate(log.key, before=log.end - _KEPT)
        return {"id": log.end - 1, "name": name, "media_type": file.media_type, "size": len(data)}

    async def get(self, ids: Sequence[int]) -> list[Any]:
        self._used, files = ids, list[Any]()
        for id in dict.fromkeys(ids):
            page = await self._log.store.read(self._log.key, start=min(max(id, 0), 2**53), limit=1)
            record = load_json(bytes(page.entries[0])) if page.entries and page.start == id else {}
            if "message" not in record:
                raise invalid("files: an upload is unknown, or has been used", "Upload it again.")
            files += Message.from_dict(record["message"]).parts
        return files

    async def release(self) -> None:
        """Erase those that a prompt now holds, and any older ones."""
        if self._used:
            with contextlib.suppress(AgentError):
                await self._log.store.truncate(self._log.key, before=max(self._used) + 1)
