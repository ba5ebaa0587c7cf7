"""`agentkit run` and `agentkit chat`."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import os
import shlex
import sys
from typing import Any

from agentkit.build.blocking import SyncAgent
from agentkit.build.builder import AgentBuilder
from agentkit.cli.display import Display
from agentkit.cli.loading import load_builder
from agentkit.cli.terminal import note, print_json, report
from agentkit.contracts.errors import AgentError
from agentkit.contracts.jsonio import dump_json, load_json
from agentkit.run.ending import RunResult

_LEAVE = ("/exit", "/quit")


def run(args: argparse.Namespace) -> None:
    builder, prompt = load_builder(args), _read_prompt(args.prompt)
    with builder.build_sync() as agent:
        _check_recall(builder, agent, args)
        result = _answer(agent, prompt, args)
    if args.json:
        output = load_json(dump_json(result.output))
        names = {"run_id": result.run_id, "agent": result.agent, "conversation": args.conversation}
        print_json({"output": output, "usage": result.usage.to_dict(), **names})


def chat(args: argparse.Namespace) -> int:
    status = 0
    args.conversation = os.urandom(6).hex() if args.conversation is None else args.conversation
    builder = load_builder(args)
    with builder.build_sync() as agent:
        _check_recall(builder, agent, args)
        if at_terminal := sys.stdin.isatty():
            with contextlib.suppress(ImportError):
                import readline  # noqa: F401 - Gives input() its line editing.
            note(f"Talking with {agent.name}. Ctrl-C stops an answer; /exit or Ctrl-D leaves.")
            note(f"To go on later, add: --conversation {shlex.quote(args.conversation)}")
        while (line := _read_line(at_terminal)) is not None:
            try:
                _answer(agent, line, args)
            except AgentError as error:
                status = report(error, args)
            except KeyboardInterrupt as exc:
                if type(exc) is not KeyboardInterrupt:
                    raise
                note("Stopped.")
    return 0 if at_terminal else status


def _check_recall(builder: AgentBuilder[Any], agent: SyncAgent[Any], args: argparse.Namespace) -> None:
    if agent._agent._parts.recall is None:
        return
    if args.user is None:
        raise AgentError(
            "invalid_input", "this agent recalls a user's memory", hint="Say whose, with --user."
        )
    if not builder._config.of_kind("memory"):
        note(
            "No `memory` is set, so what is remembered is lost when this command ends. `lance` with a `path` keeps it."
        )


def _answer(agent: SyncAgent[Any], prompt: str, args: argparse.Namespace, **options: Any) -> RunResult[Any]:
    as_json = getattr(args, "json", False)
    typed = agent._agent._parts.output is not None
    display = Display(text=not (as_json or typed), debug=getattr(args, "debug", False))
    options |= {"conversation": args.conversation, "user": args.user, "tenant": args.tenant}
    try:
        with agent.start(prompt, **options) as live:
            for event in live:
                display.show(event)
            result: RunResult[Any] = live.result()
    finally:
        display.end_line()
    if not as_json:
        display.finish(result.output if isinstance(result.output, str) else dump_json(result.output).decode())
    return result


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


def _read_line(at_terminal: bool) -> str | None:
    """The next line that is not blank, or None when the user leaves."""
    with contextlib.suppress(EOFError):
        while (line := input("> " if at_terminal else "").strip()) not in _LEAVE:
            if line:
                return line
    return None
