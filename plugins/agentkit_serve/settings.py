"""These are the server's settings: who may call it, who decides on approvals, and how much it takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator, model_validator

from agentkit import AgentError, Settings
from agentkit.authoring import Seconds

_MIB = 2**20
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]
Name = Annotated[str, Field(pattern=r"\S", coerce_numbers_to_str=True)]


class User(Settings):
    """A user who signs in with a bearer token."""

    token: SecretStr = Field(description="The bearer token. Make it long and random.")
    tenant: Name | None = Field(default=None, description="The user's tenant.")
    roles: Names = Field(default=(), description="The user's roles within that tenant.")


class Jwt(Settings):
    """An identity provider whose signed tokens are taken."""

    issuer: str = Field(description="What a token's `iss` must be.")
    audience: str = Field(description="What a token's `aud` must hold.")
    jwks_url: str = Field(pattern=r"^https?://", description="Where the provider's public keys are.")
    user_claim: str = Field(default="sub", description="The claim that names the user.")
    tenant_claim: str | None = Field(
        default=None, description="The claim that names the tenant. A token must have it."
    )
    roles_claim: str | None = Field(
        default=None, description="The claim that lists roles. Dots lead into objects."
    )


class ServeLimits(Settings):
    """These limits bound what the server holds. Past one, it answers 413, 429 or 503 at once."""

    body_bytes: int = Field(default=20 * _MIB, gt=0, description="One request's body.")
    bytes_per_caller: int = Field(
        default=64 * _MIB, gt=0, description="One caller's bodies, and again live prompts."
    )
    bytes: int = Field(default=256 * _MIB, gt=0, description="All bodies under way, and again live prompts.")
    requests_per_caller: int = Field(
        default=1024, gt=0, description="One caller's open requests and streams."
    )
    requests: int = Field(default=8192, gt=0, description="All open requests and streams.")
    runs_per_caller: int = Field(default=256, gt=0, description="One user's live runs.")
    runs: int = Field(default=4096, gt=0, description="All live runs.")
    replay_bytes: int = Field(
        default=32 * _MIB, ge=0, description="Events of ended runs that are kept for readers."
    )
    stall: Seconds = Field(
        default=60, description="Time for a body to arrive, and for a reader to take a write."
    )
    drain: Seconds = Field(default=8, description="Time for runs to end when the server stops.")


class ServeSettings(Settings):
    """These are the keys of the file that `agentkit serve --settings` names."""

    users: dict[Name, User] = Field(default_factory=dict, description="Users by name.")
    jwt: Jwt | None = Field(default=None, description="Take an identity provider's tokens.")
    approvals: Name = Field(
        default="user", description="Who decides: the `user`, or this role within the tenant."
    )
    origins: Names = Field(default=(), description="Other origins whose pages may use the API.")
    public_url: str | None = Field(
        default=None, pattern=r"^https?://", description="The server's address from outside."
    )
    protocols: Names | None = Field(
        default=None, description="The protocols to speak; by default, all installed."
    )
    temporal: str | None = Field(
        default=None, description="The HOST:PORT of Temporal, if runs go to workers."
    )
    limits: ServeLimits = Field(default_factory=ServeLimits)

    @field_validator("origins")
    @classmethod
    def _are_origins(cls, origins: tuple[str, ...]) -> Any:
        tidied = tuple(each.strip().lower().rstrip("/") for each in origins)
        if not all(each.count("/") == 2 and "://" in each and "*" not in each for each in tidied):
            raise ValueError("each should be a scheme and a host, such as https://app.example.com")
        return tidied

    @model_validator(mode="after")
    def _tokens_tell_users_apart(self) -> Self:
        tokens = [user.token.get_secret_value().strip() for user in self.users.values()]
        if not all(tokens) or len(set(tokens)) < len(tokens):
            raise ValueError("each user needs a token that is not empty, and is no other user's")
        return self


def settings_from(given: ServeSettings | Mapping[str, Any] | None, more: Mapping[str, Any]) -> ServeSettings:
    """Raises `invalid_config`."""
    own = (
        {name: getattr(given, name) for name in given.model_fields_set}
        if isinstance(given, Settings)
        else given
    )
    try:
        return ServeSettings.model_validate({**(own or {}), **more})
    except ValidationError as exc:
        faults = "; ".join(
            f"{'.'.join(map(str, each['loc'])) or 'settings'}: {each['msg']}" for each in exc.errors()
        )
        raise AgentError("invalid_config", faults) from None
