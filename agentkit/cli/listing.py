"""`agentkit plugins`."""

from __future__ import annotations

import argparse
import contextlib
import sys

from agentkit.cli.terminal import print_table
from agentkit.hosting.inventory import Installed, inventory


def plugins(args: argparse.Namespace) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print as it loads.
        found = list(inventory())
    debug = getattr(args, "debug", False)
    rows = [(p.kind, p.name, p.entry.package, p.entry.version, p.state, _trouble(p, debug)) for p in found]
    print_table(("KIND", "NAME", "PACKAGE", "VERSION", "STATE", "NOTE"), rows)


def _trouble(plugin: Installed, debug: bool) -> str:
    if plugin.error is None:
        return ""
    return plugin.error.reveal() if debug else f"{plugin.error.message}. {plugin.error.hint or ''}"
