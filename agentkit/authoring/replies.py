"""This module puts a model's reply together from the pieces in which it is streamed."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from agentkit.authoring.failures import failure
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_exactly, dump_json, load_json, utf8_size
from agentkit.contracts.messages import Citation, File, Message, Part, Reasoning, Text, ToolCall
from agentkit.contracts.models import Delta, ModelRequest, ModelResponse
from agentkit.contracts.usage import Usage

_OPEN, _CLOSE = "<think>", "</think>"
_MOST_PARTS = 10_000
_NO_USAGE = Usage()


def too_large(what: Literal["request", "response"]) -> AgentError:
    return AgentError(
        "limit",
        f"the {what} is larger than the limit {what}_bytes allows",
        detail=f"{what}_bytes",
        phase=what,
        hint=f"Raise limits.{what}_bytes if that size is expected.",
    )


class _Draft:
    """A draft is a part that is still arriving."""

    __slots__ = ("buffer", "citations", "file", "id", "index", "kind", "name", "opaque", "passed", "place")

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.buffer = io.StringIO(newline="")
        self.citations: tuple[Citation, ...] = ()
        self.file: File | None = None
        self.id = self.name = ""
        self.passed = self.place = 0
        self.index: Hashable = None
        self.opaque: Mapping[str, Any] | None = None

    def is_whole(self) -> bool:
        try:
            return isinstance(load_json(self.buffer.getvalue()), dict)
        except ValueError:
            return False

    def part(self) -> Part:
        if self.file:
            return self.file
        text = self.buffer.getvalue()
        if not text.isascii():  # The halves of a surrogate pair may have come in two pieces.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if self.kind == "call":
            return ToolCall(self.id, self.name, text, opaque=self.opaque)
        return (
            Text(text, opaque=self.opaque, citations=self.citations)
            if self.kind == "text"
            else Reasoning(text, opaque=self.opaque)
        )


def _without_unopened_thought(parts: list[Part], opaque: Mapping[str, Any]) -> list[Part]:
    """Some templates write `<think>` into the prompt, so that the reply has only its end."""
    first = parts[0] if parts else None
    if not isinstance(first, Text) or _CLOSE not in first.text:
        return parts
    thought, _, answer = first.text.partition(_CLOSE)
    # An answer may speak of the tag: after its opening one, in quotes or code, or inside JSON.
    quoted = thought.count("`") % 2 or (thought[-1:] in ("'", '"') and thought[-1:] == answer[:1])
    if _OPEN in thought or quoted or re.match(r'\s*(\{\s*"|\[\s*["{])', thought):
        return parts
    return [Reasoning(thought, opaque=opaque), replace(first, text=answer.lstrip()), *parts[1:]]


class ReplyBuilder:
    """This builder collects one reply, passes its pieces to `emit`, and holds it to the limit `response_bytes`.

    Pieces of one kind and `block` make one part, and parts keep the order in which they began. With
    `think_tags`, a leading `<think>...</think>` becomes reasoning, which carries that value as its `opaque`.
    So does what comes before a lone `</think>`, though it has by then been passed on as text.

    Set `finish` when the service says why it stopped, and `ended` at an event after which nothing comes.
    """

    def __init__(
        self,
        request: ModelRequest,
        emit: Callable[[Delta], None],
        *,
        think_tags: Mapping[str, Any] | None = None,
    ) -> None:
        self.request = request
        self.finish: Literal["stop", "length", "filtered"] | None = None
        self.ended = False
        self.usage = _NO_USAGE
        self.size = 0
        self.has_text = False
        """Whether some of the answer has been passed to `emit`, so that another attempt would repeat it."""
        self._emit = emit
        self._limit = request.limits.response_bytes
        self._drafts: list[_Draft] = []
        self._blocks: dict[Hashable, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}
        self._by_index: dict[Hashable, _Draft] = {}
        self._calls = 0
        self._open_call: _Draft | None = None
        self._named_again: _Draft | None = None
        self._tag_opaque = think_tags
        self._tag_state = "" if think_tags is None else "before"
        self._held = ""

    def text(self, piece: str, *, block: Hashable = None) -> None:
        """Add to the answer."""
        self.size += len(piece) if piece.isascii() else utf8_size(piece)
        if self.size > self._limit:
            raise too_large("response")
        if self._tag_state and piece:
            piece = self._untag(piece)
        if piece:
            (self._blocks.get(("text", block)) or self._block("text", block)).buffer.write(piece)
            self.has_text = True
            self._emit(Delta(piece))

    def reasoning(self, piece: str, *, block: Hashable = None) -> None:
        """Add to what the model thought."""
        self.count(utf8_size(piece))
        self._think(piece, block)

    def attach(
        self, kind: Literal["text", "reasoning"], opaque: Mapping[str, Any], *, block: Hashable = None
    ) -> None:
        """Give a part the data that its provider needs back. Pass its size to `count`."""
        self._block(kind, block).opaque = opaque

    def cite(self, citations: Iterable[Citation], *, block: Hashable = None) -> None:
        """Add sources to a text."""
        for each in citations:
            self.count(len(repr(each)))
            self._block("text", block).citations += (each,)

    def file(self, file: File) -> None:
        """Add a file that the model made."""
        self.count(len(file.data or file.url or ""))
        self._begin("file").file = file

    def set_aside(self, block: Hashable) -> None:
        """Make a text part reasoning, as it has turned out to be no part of the answer."""
        if draft := self._blocks.pop(("text", block), None):
            draft.kind, self._blocks["reasoning", block] = "reasoning", draft

    def call(
        self,
        *,
        id: str | None = None,
        index: Hashable = None,
        name: str | None = None,
        arguments: Any = None,
        opaque: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a tool call or a piece of one, which is known by its id, then its index, then as the open one."""
        id, name = str(id or ""), name or ""
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dump_exactly(arguments)
        if not (id or name or arguments or opaque):
            return
        draft = self._continued(id, index, name, arguments)
        # With no id, a whole call's name again is a mere repeat, unless new arguments follow it.
        if draft and draft is self._named_again and arguments.lstrip().startswith("{"):
            name, draft = draft.name, None
        if draft is None or arguments:
            self._named_again = None
        elif name == draft.name and not id and draft.buffer.tell() > 2 and draft.is_whole():
            self._named_again = draft
        if draft is None:
            draft = self._begin("call")
            draft.index, draft.place = index, self._calls
            self._calls += 1
            if index is not None:
                self._by_index[index] = draft
        elif name and index == draft.index and draft.buffer.tell() == len(arguments) and draft.is_whole():
            arguments = "" if arguments == draft.buffer.getvalue() else arguments  # the whole call, again
        elif arguments.strip() and draft.buffer.tell() == 2 and draft.buffer.getvalue() == "{}":
            draft.buffer = io.StringIO(newline="")  # It only stood in for arguments yet to come.
        if name != draft.name:
            self.count(utf8_size(name))
            draft.name += name
        if id and not draft.id:
            self.count(max(0, len(id) - 128))  # An id is no content, unless it is of no usual length.
            draft.id = id
            self._by_id[id] = draft
        if opaque:
            self.count(len(dump_json(opaque)))
            draft.opaque = opaque
        self.count(utf8_size(arguments))
        draft.buffer.write(arguments)
        self._open_call = draft
        if self.request.streams_calls and draft.name and arguments and draft.buffer.tell() > 2:
            self._pass_on(draft)

    def _pass_on(self, call: _Draft) -> None:
        """Emit what is new of a call's arguments. The first two characters wait, since `{}` may be a stand-in."""
        call.buffer.seek(call.passed)
        text, call.passed = call.buffer.read(), call.buffer.tell()
        self._emit(Delta(text, "arguments", index=call.place, call_id=call.id, name=call.name))

    def count(self, size: int) -> None:
        """Count bytes of content, which is also what shows that the service is not idle."""
        self.size += size
        if self.size > self._limit:
            raise too_large("response")

    def response(self) -> ModelResponse:
        """Return the reply. Raises `incomplete_response` unless the service said that it was whole."""
        calls = [draft for draft in self._drafts if draft.kind == "call"]
        # An end with no reason is trusted only when there is a reply, and no call in it is open.
        if not (self.finish or (self.ended and self._drafts and all(call.is_whole() for call in calls))):
            raise failure("incomplete_response")
        finish = self.finish or "stop"
        if finish == "stop" and calls and not all(call.name for call in calls):
            raise failure("malformed_response", "the service sent a tool call with no name")
        held, state, self._held, self._tag_state = self._held, self._tag_state, "", ""
        if state == "inside":
            self._think(held, _OPEN)
        elif held:
            self.size -= utf8_size(held)
            self.text(held)
        parts = [draft.part() for draft in self._drafts]
        if self._tag_opaque is not None:
            parts = _without_unopened_thought(parts, self._tag_opaque)
        return ModelResponse(Message("assistant", parts), finish, self.usage)

    def _continued(self, id: str, index: Hashable, name: str, arguments: str) -> _Draft | None:
        """The call that this piece belongs to, or None if it begins one."""
        by_id, by_index = self._by_id.get(id), self._by_index.get(index)
        draft = by_id or by_index or self._open_call
        if by_index and by_index.id == id:
            draft = by_index
        if draft is None:
            return None
        stranger = not by_id and ((id and draft.id) or (index is not None and not by_index))
        if stranger:
            # Some servers renumber or rename a call on the way, so only a name or a start begins another.
            return None if name or not arguments or draft.is_whole() else draft
        if not (name and draft.name):
            return draft
        if name != draft.name:  # a name that comes in pieces, or another call
            same = draft.id and index == draft.index and (by_id or by_index) and not draft.buffer.tell()
            return draft if same else None
        if index is not None and not by_index and draft.is_whole():
            return None  # Some servers give every call of a turn the same id.
        if arguments.lstrip().startswith("{") and draft.is_whole():
            repeated = by_id and index == draft.index and draft.buffer.getvalue() in (arguments, "{}")
            return draft if repeated else None
        return draft

    def _untag(self, piece: str) -> str:
        """Return what of `piece` is the answer, holding back what may be the start of a tag."""
        text, self._held = self._held + piece, ""
        if self._tag_state == "before":
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._tag_state, text = "inside", start[len(_OPEN) :]
                self._block("reasoning", _OPEN).opaque = self._tag_opaque
            elif _OPEN.startswith(start) and len(text) < 256:
                self._held = text
                return ""
        if self._tag_state == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if not closed and (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
                thought, self._held = thought[:at], thought[at:]
            self._think(thought, _OPEN)
            if not closed:
                return ""
            self._tag_state = "after"
        if self._tag_state == "after":
            text = text.lstrip()
        if text:
            self._tag_state = ""
        return text

    def _think(self, piece: str, block: Hashable) -> None:
        if piece:
            self._block("reasoning", block).buffer.write(piece)
            self._emit(Delta(piece, "reasoning"))

    def _block(self, kind: str, block: Hashable) -> _Draft:
        return self._blocks.get((kind, block)) or self._blocks.setdefault((kind, block), self._begin(kind))

    def _begin(self, kind: str) -> _Draft:
        if len(self._drafts) >= _MOST_PARTS:
            raise AgentError("limit", f"the response has more than {_MOST_PARTS} parts", phase="response")
        self._drafts.append(_Draft(kind))
        return self._drafts[-1]
