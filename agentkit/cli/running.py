"""`agentkit run`, `resume` and `chat`."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import os
import shlex
import sys
from typing import Any

from agentkit.authoring.system import os_user
from agentkit.cli.approving import at_terminal
from agentkit.cli.driving import drive
from agentkit.cli.internals import Speaker, open_speaker
from agentkit.cli.loading import Loaded, chosen_data_folder, load
from agentkit.cli.suspension import obstacle, report_pending
from agentkit.cli.terminal import note, only_results, print_json, report
from agentkit.contracts.commands import RespondToApproval
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json, load_json
from agentkit.contracts.messages import ToolCall

_LEAVE = ("/exit", "/quit")


@only_results()
def run(args: argparse.Namespace) -> int:
    return _once(load(args), _read_prompt(args.prompt), args)


@only_results()
def resume(args: argparse.Namespace) -> int:
    if set(args.approve) & set(args.deny):
        raise AgentError("invalid_input", "a call is given to both --approve and --deny", hint="Choose one.")
    if args.note is not None and not (args.approve or args.deny):
        raise AgentError("invalid_input", "--note goes with a decision", hint="Add --deny or --approve.")
    decisions = {
        call: RespondToApproval(call, call in args.approve, args.note, issued_by=os_user())
        for call in (*args.approve, *args.deny)
    }
    return _once(load(args), None, args, decisions=decisions)


def chat(args: argparse.Namespace) -> int:
    status, continued = 0, args.conversation is not None
    args.conversation = args.conversation if continued else os.urandom(6).hex()
    loaded = load(args)
    with open_speaker(loaded.config, loaded.entry) as agent:
        _check_recall(loaded, agent, args)
        if asking := at_terminal():
            with contextlib.suppress(ImportError):
                import readline  # noqa: F401 - Gives input() its line editing.
            note(f"Talking with {agent.parts.name}. Ctrl-C stops an answer; /exit or Ctrl-D leaves.")
            note(f"To go on later, add: --conversation {shlex.quote(args.conversation)}")
        # These come before the next line is read. None stands for the run that awaits approval.
        due: list[str | None] = [None] if asking and continued and _pending(agent, args) else []
        while due or (line := _read_line(asking)) is not None:
            prompt = due.pop(0) if due else line
            try:
                drive(agent, prompt, args)
            except AgentError as error:
                due.clear()
                if error.pending and not asking:  # No later line could be answered.
                    return _report_pending(error, loaded, agent, args)
                if error.pending and error.kind == "conflict":
                    due = [None, prompt]
                else:
                    status = report(error, args)
            except KeyboardInterrupt as exc:
                if type(exc) is not KeyboardInterrupt:
                    raise
                due.clear()
                note("Stopped.")
    return 0 if asking else status


def _once(loaded: Loaded, prompt: str | None, args: argparse.Namespace, **options: Any) -> int:
    try:
        with open_speaker(loaded.config, loaded.entry) as agent:
            _check_recall(loaded, agent, args)
            try:
                result = drive(agent, prompt, args, **options)
            except AgentError as error:
                if prompt is None and error.kind == "conflict":
                    _explain_conflict(error, agent, args)
                raise
    except AgentError as error:
        if not error.pending:
            raise
        return _report_pending(error, loaded, agent, args)
    if args.json:
        output = load_json(dump_json(result.output))
        names = {"run_id": result.run_id, "agent": result.agent, "conversation": args.conversation}
        audit = result.audit and result.audit.to_dict()
        print_json({"output": output, "usage": result.usage.to_dict(), **names, "audit": audit})
    return 0


def _pending(agent: Speaker, args: argparse.Namespace) -> list[ToolCall]:
    if not agent.parts.resumable:
        return []
    return agent.conversations.pending(args.conversation, user=args.user, tenant=args.tenant)


def _explain_conflict(error: AgentError, agent: Speaker, args: argparse.Namespace) -> None:
    if error.detail == "nothing_to_resume":
        error.hint = obstacle(agent.parts) or "Check --conversation, --user and --tenant."
    elif args.approve or args.deny:
        error.pending = tuple(_pending(agent, args))
        error.hint = "No call awaits approval. Leave out --approve and --deny to go on with the run."


def _report_pending(error: AgentError, loaded: Loaded, agent: Speaker, args: argparse.Namespace) -> int:
    data = None if loaded.keeper.of_kind("store") else chosen_data_folder(args)
    return report_pending(error, args, obstacle(agent.parts), data)


def _check_recall(loaded: Loaded, agent: Speaker, args: argparse.Namespace) -> None:
    if agent.parts.recall is not None and args.user is None:
        raise AgentError(
            "invalid_input", "this agent recalls a user's memory", hint="Say whose, with --user."
        )
    if any(
        parts.recall and not loaded.agents[parts.name if agent.in_team else ""].of_kind("memory")
        for parts in agent.everyone
    ):
        note(
            "No `memory` is set, so what is remembered is lost when this command ends. `lance` with a `path` keeps it."
        )


def _read_prompt(given: str | None) -> str:
    if given is None and (sys.stdin is None or sys.stdin.isatty()):
        given = ""
    if given is None or given == "-":
        data = sys.stdin.buffer.read()
        try:
            wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            given = data.decode("utf-16" if wide else "utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            hint = "Convert it to UTF-8."
            raise AgentError("invalid_input", "standard input is not UTF-8 text", hint=hint) from None
    if not given.strip():
        hint = "Give it after the file's name, or on standard input."
        raise AgentError("invalid_input", "there is no prompt", hint=hint)
    return given


def _read_line(asking: bool) -> str | None:
    """The next line that is not blank, or None when the user leaves."""
    with contextlib.suppress(EOFError):
        while (line := input("> " if asking else "").strip()) not in _LEAVE:
            if line:
                return line
    return None
