"""This module reads the events of a streamed reply, or a whole reply."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any, Literal

from agentkit import AgentError, Citation, Usage
from agentkit.authoring import ReplyBuilder, dump_json, failure, load_json

Json = dict[str, Any]

# Any other reason, `tool_use` among them, is a whole reply.
_FINISHES: dict[str, Literal["length", "filtered"]] = {
    "max_tokens": "length",
    "guardrail_intervened": "filtered",
    "content_filtered": "filtered",
    "refusal": "filtered",
}
_COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")


class EventReader:
    """An event reader feeds one reply's events to `reply`.

    Signed reasoning, and the blocks of tools that the service ran itself, are kept to be sent back. Each is stored
    under `origin`, with `mark`.
    """

    def __init__(self, reply: ReplyBuilder, origin: str, mark: Mapping[str, Any]) -> None:
        self._reply, self._origin, self._mark = reply, origin, mark
        self._thoughts: dict[Any, Json] = {}
        self._hosted: dict[Any, Json] = {}
        self._problem: AgentError | None = None

    def read(self, event: Json) -> None:
        if piece := event.get("contentBlockDelta"):
            self._delta(piece["delta"], piece.get("contentBlockIndex"))
        elif piece := event.get("contentBlockStart"):
            self._start(piece["start"], piece.get("contentBlockIndex"))
        elif "messageStop" in event:
            self._stop(event["messageStop"].get("stopReason"))
        elif "metadata" in event:
            self._usage(event["metadata"])
            self._reply.ended = bool(self._reply.finish)
        elif "output" in event:
            for index, block in enumerate(event["output"]["message"]["content"]):
                self._whole(block, index)
            self._usage(event)
            self._stop(event["stopReason"])

    def check(self) -> None:
        """Raise the failure that the stop reason told of. It waits until now, since the usage comes after it."""
        if self._problem:
            self._problem.usage = self._reply.usage
            raise self._problem

    def _whole(self, block: Json, index: int) -> None:
        self._start(block, index)
        if "toolUse" in block:
            given = block["toolUse"].get("input") or {}
            whole = isinstance(given, dict) and index not in self._hosted  # The reply keeps its digits.
            block = {"toolUse": {"input": given if whole else dump_json(given).decode()}}
        elif "toolResult" in block:
            block = {"toolResult": block["toolResult"].get("content") or []}
        elif thought := block.get("reasoningContent", {}).get("reasoningText"):
            block = {"reasoningContent": thought}
        elif cited := block.get("citationsContent"):
            self._reply.cite(map(_citation, cited.get("citations") or ()), block=index)
            block = {"text": "".join(each.get("text", "") for each in cited.get("content") or ())}
        self._delta(block, index)

    def _start(self, start: Json, index: Any) -> None:
        if (use := start.get("toolUse")) and use.get("type") != "server_tool_use":
            self._reply.call(id=use.get("toolUseId"), index=index, name=use.get("name"))
        elif use:
            self._host({"toolUse": use | {"input": ""}}, index)
        elif result := start.get("toolResult"):
            self._host({"toolResult": result | {"content": []}}, index)

    def _host(self, block: Json, index: Any) -> None:
        self._hosted[index] = block
        self._reply.count(len(dump_json(block)))
        self._reply.attach("text", {self._origin: {**self._mark, "block": block}}, block=index)

    def _delta(self, delta: Json, index: Any) -> None:
        if "text" in delta:
            self._reply.text(delta["text"], block=index)
        elif "citation" in delta:
            self._reply.cite([_citation(delta["citation"])], block=index)
        elif "reasoningContent" in delta:
            self._think(delta["reasoningContent"], index)
        elif index in self._hosted:
            self._reply.count(len(dump_json(delta)))
            if "toolUse" in delta:
                self._hosted[index]["toolUse"]["input"] += delta["toolUse"]["input"]
            elif "toolResult" in delta:
                self._hosted[index]["toolResult"]["content"] += delta["toolResult"]
        elif "toolUse" in delta:
            self._reply.call(index=index, arguments=delta["toolUse"].get("input"))

    def _think(self, piece: Json, index: Any) -> None:
        self._reply.reasoning(piece.get("text") or "", block=index)
        for name in ("signature", "redactedContent"):
            if seal := piece.get(name):
                self._reply.count(len(seal))
                kept = self._thoughts.setdefault(index, dict(self._mark))
                if name == "redactedContent" and name in kept:  # Bytes, of which each piece is padded.
                    seal = base64.b64encode(
                        base64.b64decode(kept.pop(name)) + base64.b64decode(seal)
                    ).decode()
                kept[name] = kept.get(name, "") + seal
                self._reply.attach("reasoning", {self._origin: kept}, block=index)

    def _stop(self, reason: str | None) -> None:
        for use in (block["toolUse"] for block in self._hosted.values() if "toolUse" in block):
            try:
                use["input"] = load_json(use["input"])
            except ValueError:  # It had no arguments, or the reply was cut amid them.
                use["input"] = {}
        if reason == "model_context_window_exceeded":
            self._problem = failure("context_overflow")
        elif reason in ("malformed_model_output", "malformed_tool_use"):
            self._problem = broken_output()
        self._reply.finish = _FINISHES.get(reason or "", "stop")

    def _usage(self, metadata: Json) -> None:
        usage = metadata.get("usage") or {}
        fresh, read, written, output = (_count(usage.get(name)) for name in _COUNTS)
        hourly = sum(
            _count(each.get("inputTokens"))
            for each in usage.get("cacheDetails") or ()
            if each.get("ttl") == "1h"
        )
        tier = (metadata.get("serviceTier") or {}).get("type")
        self._reply.usage = Usage(
            input_tokens=fresh + read + written,
            output_tokens=output,
            cached_tokens=read,
            cache_write_tokens=written,
            units={"cache_write_1h_tokens": hourly} if hourly else {},
            tier=tier if tier in ("priority", "flex") else None,
        )


def _count(tokens: object) -> int:
    """A count that makes no sense must not fail a good reply."""
    return tokens if type(tokens) is int and 0 < tokens < 2**53 else 0


def _citation(source: Json) -> Citation:
    web = (source.get("location") or {}).get("web") or {}
    quote = "".join(each.get("text", "") for each in source.get("sourceContent") or ())
    return Citation(
        url=web.get("url") or source.get("source"), title=source.get("title"), quote=quote or None
    )


def broken_output(native: str | None = None) -> AgentError:
    """The error for a model that wrote what the service could not read. Another try often works."""
    hint = "Simplify the tools' parameters, or raise limits.retries."
    error = failure("malformed_response", "the model wrote a broken tool call", hint=hint, native=native)
    error.retryable = True
    return error
