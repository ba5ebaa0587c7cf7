"""This module makes the keys that say whose data it is.

They are digests, ordered tenant, user, agent, so that all of one user's can be found.
"""

from __future__ import annotations

import hashlib

from agentkit.contracts.errors import AgentError

_DELEGATED = "/delegated"


def check_ids(operation: str, *, required: tuple[str, ...] = (), **ids: object) -> None:
    for name, value in ids.items():
        if (value is not None or name in required) and not (isinstance(value, str) and value.strip()):
            message = f"{name}: should be text that is not blank"
            raise AgentError("invalid_input", message, operation=operation, phase="config")


def digest(name: str | None) -> str:
    """Having no name differs from every name."""
    return "-" if name is None else hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def prefix(space: str, *names: str | None) -> str:
    return f"{space}/{'/'.join(map(digest, names))}/"


def conversation_key(tenant: str | None, user: str | None, agent: str, conversation: str) -> str:
    return prefix("c", tenant, user, agent) + digest(conversation)


def delegated_space(agent: str) -> str:
    """The name in the keys of the conversations that an agent has as a delegate."""
    return agent + _DELEGATED


def is_listed(space: str) -> bool:
    """Whether the conversations under this name have an index. A delegate's have none."""
    return not space.endswith(_DELEGATED)


def about_key(conversation_key: str) -> str:
    """A title has a log of its own, so that changing it cannot get in the way of a run."""
    return f"a{conversation_key[1:]}"


def deletion_key(conversation_key: str) -> str:
    """The key of the mark that a conversation's deletion has begun. Given their prefix, that of all their marks."""
    space, _, name = conversation_key.rpartition("/")
    return f"i{space[1:]}/deleted/{name}"


def memory_namespace(tenant: str | None, user: str, agent: str | None) -> str:
    """With no agent, it is the scope `user`."""
    return prefix("m", tenant, user) + digest(agent)
