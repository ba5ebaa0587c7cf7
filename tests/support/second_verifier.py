"""A verifier that follows docs/audit.md step by step, and imports nothing of agentkit's."""

import hashlib
import json
import re

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

TYPES = {"v": int, "seq": int, "data": dict} | dict.fromkeys(
    ("run_id", "agent_id", "at", "type", "prev", "sig"), str
)


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def judge(journal, public_key, run_id):
    """Return the verdict on a journal's bytes, and how many true records it begins with."""
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    *lines, torn = journal.split(b"\n")
    expected, ended = {"v": 1, "run_id": run_id, "prev": "0" * 64}, False
    for place, line in enumerate(lines):
        record = None if ended or len(line) + 1 > 1_048_576 else _signed(line, key)
        if (
            not record
            or any(record[name] != value for name, value in (expected | {"seq": place}).items())
            or (record["type"] == "started") != (place == 0)
        ):
            return "invalid", place
        expected |= {"prev": hashlib.sha256(line).hexdigest(), "agent_id": record["agent_id"]}
        ended = record["type"] == "terminated"
    if (ended and torn) or len(torn) > 1_048_576:
        return "invalid", len(lines)
    return "valid" if ended else "unfinished", len(lines)


def _signed(line, key):
    try:
        record = json.loads(line.decode())
        if type(record) is not dict or canonical(record) != line:
            return None
        if {name: type(value) for name, value in record.items()} != TYPES:
            return None
        if not re.fullmatch("[0-9a-f]{128}", signature := record.pop("sig")):
            return None
        key.verify(bytes.fromhex(signature), b"agentkit-journal-v1\n" + canonical(record))
    except (ValueError, RecursionError, InvalidSignature):
        return None
    return record


def content_hash(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def list_hash(values):
    return hashlib.sha256(b"".join(bytes.fromhex(content_hash(each)) for each in values)).hexdigest()
