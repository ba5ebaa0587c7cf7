"""Signed journals: checking one, and the hash by which it names a request."""

from agentkit.audit.digests import digest
from agentkit.audit.sinks import read_journal
from agentkit.audit.verifier import verify
from agentkit.contracts.audits import AuditRef

__all__ = ["AuditRef", "digest", "read_journal", "verify"]
