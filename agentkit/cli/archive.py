"""`agentkit conversations`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from agentkit.build.facades import SyncConversations
from agentkit.cli.display import describe_call
from agentkit.cli.internals import builder_of
from agentkit.cli.loading import load, store_only
from agentkit.cli.terminal import note, print_json
from agentkit.contracts.errors import AgentError
from agentkit.contracts.messages import File, Message, ToolCall, ToolResult
from agentkit.contracts.redaction import printable


def conversations(args: argparse.Namespace) -> None:
    wanted = args.conversation if args.id is None else args.id
    if args.conversation not in (None, wanted):
        raise AgentError("invalid_input", "ID and --conversation differ: give one id")
    if wanted is not None and args.action == "list":
        raise AgentError("invalid_input", "list takes no id", hint="`show` prints one conversation.")
    if wanted is None and args.action in ("show", "delete"):
        raise AgentError("invalid_input", f"{args.action} needs a conversation's id, after the file's name")
    owner = {"user": args.user, "tenant": args.tenant}
    with builder_of(store_only(load(args))).build_sync() as agent:
        stored = agent.conversations
        if args.action == "list":
            for name in stored.list(**owner):
                print(printable(name).replace("\n", "\\n"))
        elif args.action == "delete":
            if not _exists(stored, wanted, owner):
                raise _unknown()
            stored.delete(wanted, **owner)
            note("Deleted.")
        else:
            for name in stored.list(**owner) if wanted is None else [wanted]:
                if not (messages := stored.read(name, **owner)) and wanted is not None:
                    raise _unknown()
                if args.action == "export":
                    print_json(
                        {"conversation": name, **owner, "messages": [each.to_dict() for each in messages]}
                    )
                else:
                    print(printable("\n".join(line for message in messages for line in _lines(message))))


def _exists(stored: SyncConversations, name: str, owner: dict[str, str | None]) -> bool:
    try:
        return bool(stored.read(name, **owner))
    except AgentError as exc:
        if exc.detail != "corrupt_state":
            raise
        return True


def _unknown() -> AgentError:
    hint = "Check --user and --tenant. `agentkit conversations list FILE` gives the ids."
    return AgentError("invalid_input", "there is no such conversation", hint=hint)


def _lines(message: Message) -> Iterator[str]:
    if message.text:
        yield f"{message.role}: " + message.text.replace("\n", "\n  ")
    for part in message.parts:
        if isinstance(part, ToolCall):
            yield f"{message.role}: -> {describe_call(part)}"
        elif isinstance(part, ToolResult):
            yield f"{message.role}: " + part.content.replace("\n", "\n  ")
        elif isinstance(part, File):
            yield f"{message.role}: [{part.name or part.media_type}]"
