"""This module defines messages and their parts: frozen values that every provider, store and runtime shares."""

from __future__ import annotations

import base64
import functools
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields
from typing import Any, Literal, TypeVar

from agentkit.contracts.errors import reading
from agentkit.contracts.jsonio import dump_json, load_exactly, utf8_size
from agentkit.contracts.usage import Usage, stored_usage

T = TypeVar("T")
Role = Literal["system", "user", "assistant", "tool"]

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Python knows these only from the system's list, which small machines lack.
_EXTENSIONS = {".webp": "image/webp", ".md": "text/markdown", ".toml": "application/toml"}
_EXTENSIONS |= {".yaml": "application/yaml", ".yml": "application/yaml", ".log": "text/plain"}
_EXTENSIONS |= dict.fromkeys((".go", ".ini", ".jsonl", ".rs", ".sh", ".sql", ".tsx"), "text/plain")

# Every part has `opaque`: JSON data that a provider needs back, under that provider's own key. It is stored
# with the part, and other providers ignore it.
Opaque = Mapping[str, Any] | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Citation:
    """A citation is a source that a service names for a text.

    `text[start:end]` is the passage that it supports, where the service says so. `quote` is the source's own words.
    """

    url: str | None = None
    file_id: str | None = None
    title: str | None = None
    quote: str | None = None
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True, slots=True)
class Text:
    """This part of a message is text that was said."""

    text: str
    _: KW_ONLY
    opaque: Opaque = None
    citations: tuple[Citation, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class Reasoning:
    """This part of a message is what a model thought before it answered. It is never part of the answer."""

    text: str
    _: KW_ONLY
    opaque: Opaque = None


@dataclass(frozen=True, slots=True)
class File:
    """A file is an image or a document, as bytes or as a URL that the provider fetches."""

    data: bytes | None = field(default=None, repr=False)
    media_type: str = "application/octet-stream"
    _: KW_ONLY
    url: str | None = field(default=None, repr=False)
    name: str | None = None
    opaque: Opaque = None

    def __post_init__(self) -> None:
        if not (isinstance(self.data, bytes) if self.url is None else self.data is None):
            raise ValueError("a File takes either data (bytes) or url=; File.from_path() reads one from disk")
        if self.data and self.media_type in _IMAGES:  # Services refuse a JPEG that is said to be a PNG.
            object.__setattr__(self, "media_type", _type_in(self.data) or self.media_type)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> File:
        """Read a file, and find its media type as `from_bytes` does."""
        with open(path, "rb") as file:
            return cls.from_bytes(file.read(), name=os.path.basename(path))

    @classmethod
    def from_bytes(cls, data: bytes, *, name: str | None = None) -> File:
        """Make a file whose media type comes from its bytes if it is an image or a PDF, and else from its name."""
        import mimetypes

        extension = os.path.splitext(name or "")[1].lower()
        by_name = _EXTENSIONS.get(extension) or mimetypes.guess_type(f"file{extension}")[0]
        is_text = by_name is not None and by_name.startswith("text/")
        return cls(
            data, (None if is_text else _type_in(data)) or by_name or "application/octet-stream", name=name
        )


def _type_in(data: bytes) -> str | None:
    import filetype

    found: str | None = filetype.guess_mime(data[:8192]) if data else None
    return found if found in (*_IMAGES, "application/pdf") else None


@dataclass(frozen=True, slots=True, init=False)
class ToolCall:
    """A tool call is a model's request to run a tool.

    `arguments` may be given as JSON text; blank means none. Text that is no JSON object is kept in
    `malformed`, and such a call never runs.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    malformed: str | None
    opaque: Opaque

    def __init__(
        self,
        id: str,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        malformed: str | None = None,
        opaque: Opaque = None,
    ) -> None:
        parsed: Any = arguments
        if isinstance(arguments, str):
            try:
                parsed = load_exactly(arguments) if arguments.strip() else None
            except ValueError:
                parsed = arguments
        if parsed is not None and not isinstance(parsed, (dict, Mapping)):
            parsed, malformed = None, arguments if isinstance(arguments, str) else dump_json(parsed).decode()
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "arguments", dict(parsed or ()))
        object.__setattr__(self, "malformed", malformed)
        object.__setattr__(self, "opaque", opaque)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """A tool result is the one answer to a `ToolCall`."""

    call_id: str
    content: str
    _: KW_ONLY
    name: str = ""
    is_error: bool = False
    files: tuple[File, ...] = ()
    opaque: Opaque = None


Part = Text | Reasoning | File | ToolCall | ToolResult
Prompt = str | Sequence[str | Text | File]

_PARTS: dict[str, type[Part]] = {
    "text": Text,
    "reasoning": Reasoning,
    "file": File,
    "tool_call": ToolCall,
    "tool_result": ToolResult,
}
_PART_FIELDS = {kind: (name, [each.name for each in fields(kind)]) for name, kind in _PARTS.items()}


@dataclass(frozen=True, slots=True, init=False)
class Message:
    """A message is one entry of a conversation. `metadata` is JSON data that is stored, and never sent to a model.

    A run sets `author` (the agent's name, or the user's), and on a model's reply `usage`. `==` ignores both.
    """

    role: Role
    parts: tuple[Part, ...]
    metadata: Mapping[str, Any]
    author: str | None = field(compare=False)
    usage: Usage | None = field(compare=False, repr=False)
    _derived: dict[Any, Any] = field(init=False, repr=False, compare=False)
    _uses_tools: bool = field(init=False, repr=False, compare=False)

    def __init__(
        self,
        role: Role,
        parts: str | Iterable[str | Part] = (),
        metadata: Mapping[str, Any] | None = None,
        *,
        author: str | None = None,
        usage: Usage | None = None,
    ) -> None:
        if role not in ("system", "user", "assistant", "tool"):
            raise ValueError("a message's role is system, user, assistant or tool")
        checked, uses_tools = [], False
        for part in (parts,) if isinstance(parts, str) else parts:
            kind = type(part)
            if kind is ToolCall or kind is ToolResult:
                uses_tools = True
            elif kind not in _PART_FIELDS:
                if not isinstance(part, str):
                    raise TypeError(f"{kind.__name__} is not a part of a message")
                part = Text(part)
            checked.append(part)
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "parts", tuple(checked))
        object.__setattr__(self, "metadata", dict(metadata) if metadata else {})
        object.__setattr__(self, "author", author)
        object.__setattr__(self, "usage", usage)
        object.__setattr__(self, "_derived", {})
        object.__setattr__(self, "_uses_tools", uses_tools)

    @classmethod
    def user(cls, text: Prompt) -> Message:
        """A user's message."""
        return cls("user", text)

    @classmethod
    def assistant(cls, text: str) -> Message:
        """A model's message."""
        return cls("assistant", text)

    @property
    def text(self) -> str:
        """The text parts and tool results, joined. Reasoning is left out."""
        return "".join(
            [
                p.text if isinstance(p, Text) else p.content
                for p in self.parts
                if isinstance(p, (Text, ToolResult))
            ]
        )

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The parts that ask for a tool."""
        return tuple([part for part in self.parts if isinstance(part, ToolCall)]) if self._uses_tools else ()

    def to_dict(self) -> dict[str, Any]:
        """Return the message as JSON data."""
        data: dict[str, Any] = {"role": self.role, "parts": [*map(part_to_dict, self.parts)]}
        if self.metadata:
            data["metadata"] = dict(self.metadata)
        if self.author is not None:
            data["author"] = self.author
        if self.usage:
            data["usage"] = stored_usage(self.usage)
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Message:
        """The reverse of `to_dict()`. Other data is `invalid_input`."""
        with reading("a message"):
            return message_from_dict(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Message, author=self.author, usage=self.usage), (
            self.role,
            self.parts,
            self.metadata,
        )


def signed(message: Message, author: str, usage: Usage | None) -> Message:
    """Return a copy of a message with this author and usage. Its size need not be worked out again."""
    copy = Message(message.role, message.parts, message.metadata, author=author, usage=usage)
    if message_size in message._derived:
        copy._derived[message_size] = message._derived[message_size]
    return copy


def message_from_dict(data: Mapping[str, Any]) -> Message:
    usage = Usage.from_dict(data["usage"]) if "usage" in data else None
    parts = map(part_from_dict, data["parts"])
    return Message(data["role"], parts, data.get("metadata"), author=data.get("author"), usage=usage)


def part_to_dict(part: Part) -> dict[str, Any]:
    kind, names = _PART_FIELDS[type(part)]
    data: dict[str, Any] = {"type": kind}
    for name in names:
        if (value := getattr(part, name)) is not None and name != "citations":
            data[name] = value
    if isinstance(part, Text) and (cited := part.citations):
        data["citations"] = [{k: v for k, v in asdict(each).items() if v is not None} for each in cited]
    elif isinstance(part, File) and part.data is not None:
        data["data"] = base64.b64encode(part.data).decode()
    elif isinstance(part, ToolResult):
        data["files"] = [*map(part_to_dict, part.files)]
    return data


def part_from_dict(data: Mapping[str, Any]) -> Any:
    kind = _PARTS[data["type"]]
    values = {name: data[name] for name in _PART_FIELDS[kind][1] if name in data}
    if "data" in values:
        values["data"] = base64.b64decode(values["data"], validate=True)
    if "citations" in values:
        known = [each.name for each in fields(Citation)]
        values["citations"] = tuple(
            Citation(**{k: each.get(k) for k in known}) for each in values["citations"]
        )
    if "files" in values:
        values["files"] = tuple(map(part_from_dict, values["files"]))
    for name in ("text", "content", "id", "call_id", "name"):
        if not isinstance(values.get(name, ""), str):
            raise TypeError(f"a part's {name} must be text")
    return kind(**{name: value for name, value in values.items() if value is not None})


def encode_once(values: Iterable[Any], encode: Callable[[Any], T]) -> list[T]:
    """Return `encode(value)` for each `Message` or `Tool`, computing it once in that value's life.

    The result is kept on the value under `encode` itself, so pass a lasting function, not a new closure.
    """
    return [value._derived.get(encode) or derive(value, encode) for value in values]


def derive(value: Any, encode: Callable[[Any], T]) -> T:
    """`encode_once`, for one value."""
    derived: dict[Any, T] = value._derived
    return derived[encode] if encode in derived else derived.setdefault(encode, encode(value))


def with_tool_parts(messages: Iterable[Message]) -> Iterable[Message]:
    """The messages that hold a call or a result. The others are passed over without reading their parts."""
    return filter(operator.attrgetter("_uses_tools"), messages)


def message_size(message: Message) -> int:
    """The bytes of content in a message: text in UTF-8, and files as they are."""
    return sum(map(_part_size, message.parts))


def _part_size(part: Part) -> int:
    if isinstance(part, (Text, Reasoning)):
        return utf8_size(part.text)
    if isinstance(part, ToolCall):
        return utf8_size(part.name) + utf8_size(part.malformed or "") + len(dump_json(part.arguments))
    if isinstance(part, ToolResult):
        return utf8_size(part.content) + sum(map(_part_size, part.files))
    return len(part.data or b"") + utf8_size(part.url or "")
