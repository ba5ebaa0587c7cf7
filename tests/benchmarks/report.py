"""Markdown for the results, and their place in docs/performance.md."""

import os
import platform
import re
import sys
from pathlib import Path

from .environments import CHECKOUT

PAGE = CHECKOUT / "docs" / "performance.md"
UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "MiB": 2**20}


def quantity(value, unit):
    value /= UNITS[unit]
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def table(head, rows):
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{named[1] if named else platform.processor()}, {cores} cores, {memory:.0f} GiB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )


def listed(versions):
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def publish(section, text, page=PAGE):
    """Replace what lies between `<!-- section -->` and `<!-- /section -->`."""
    opening, closing = f"<!-- {section} -->", f"<!-- /{section} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        sys.exit(f"{page} needs the lines {opening} and {closing}, in that order.")
    page.write_text(f"{before}{opening}\n\n{text}\n\n{closing}{after}", encoding="utf-8")
