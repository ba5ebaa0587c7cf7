"""Helpers for plugin authors."""

from agentkit.authoring.extras import require
from agentkit.authoring.threads import run_blocking
from agentkit.contracts.jsonio import dump_json, load_json
from agentkit.contracts.messages import encode_once
from agentkit.contracts.redaction import is_secret_name, mask, printable, safe_name
from agentkit.contracts.settings import Seconds

__all__ = [
    "Seconds",
    "dump_json",
    "encode_once",
    "is_secret_name",
    "load_json",
    "mask",
    "printable",
    "require",
    "run_blocking",
    "safe_name",
]
