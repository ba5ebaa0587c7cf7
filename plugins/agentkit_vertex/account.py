"""This module signs in to Google Cloud. It holds all use of google-auth, which blocks, and so runs on a thread."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentkit import AgentError, Host
from agentkit.authoring import environment, failure, run_blocking, safe_name

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_SIGN_IN = "gcloud auth application-default login"
_TIMEOUT = 30
_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"


class Account:
    """An account is one set of Google credentials, and the access token that they last gave.

    `project` is the one that the credentials name, if any.
    """

    def __init__(self, credentials: Any, project: str | None, host: Host) -> None:
        self.project = project
        self._credentials, self._host = credentials, host
        self._renewing = asyncio.Lock()

    async def sign(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        """Return `headers` with the token, and with the project to bill if the credentials name one."""
        await self.renew()
        own: dict[str, str] = {}
        self._credentials.apply(own)
        return {name.title(): value for name, value in own.items()} | dict(headers)

    async def renew(self) -> None:
        """Get a token, unless the last will hold for some minutes yet. Calls side by side share one."""
        async with self._renewing:
            if not self._credentials.valid:
                await run_blocking(_refresh, self._credentials)
                self._host.add_secret(self._credentials.token)


async def find_account(file: Path | None, host: Host) -> Account:
    """Read `file`, or else search as Google's own libraries do."""
    variables, source = environment(), "credentials_file"
    # google-auth reads the process's environment itself, but not the config's `env_file`.
    if file is None and _FILE_VARIABLE not in os.environ and (named := variables.get(_FILE_VARIABLE)):
        file, source = Path(os.path.expanduser(named)), _FILE_VARIABLE
    payer = variables.get("GOOGLE_CLOUD_QUOTA_PROJECT") or None
    return Account(*await run_blocking(_load, file, source, payer), host)


def _load(file: Path | None, source: str, payer: str | None) -> tuple[Any, str | None]:
    import google.auth

    library: Any = google.auth
    try:
        if file is None:
            return tuple(library.default(_SCOPES, quota_project_id=payer))
        # It warns against files from strangers. This one is named by whoever configures the agent.
        warnings.filterwarnings("ignore", "The load_credentials_from_dict method", DeprecationWarning)
        info = json.loads(file.read_bytes())
        return tuple(library.load_credentials_from_dict(info, _SCOPES, quota_project_id=payer))
    except Exception as exc:
        if file is not None:
            message = f'{source}: "{safe_name(file.name)}" is missing, or holds no Google credentials'
            hint = "Name the JSON file that Google Cloud gave you."
            raise AgentError("invalid_config", message, hint=hint, native=exc) from None
        hint = f"Set credentials_file, check the file in GOOGLE_APPLICATION_CREDENTIALS, or run: {_SIGN_IN}"
        message = "no Google credentials were found"
        raise AgentError("invalid_config", message, detail="missing_api_key", hint=hint, native=exc) from None


def _refresh(credentials: Any) -> None:
    import requests
    from google.auth.exceptions import TransportError
    from google.auth.transport.requests import Request

    try:
        with requests.Session() as session:
            credentials.refresh(functools.partial(Request(session), timeout=_TIMEOUT))
    except TransportError as exc:
        hint = "Check the network and any proxy."
        raise failure(
            "transport_failure", "Google's sign-in could not be reached", hint=hint, native=exc
        ) from None
    except Exception as exc:
        if getattr(exc, "retryable", False):
            raise failure("service_unavailable", "Google's sign-in failed", native=exc) from None
        hint = f"Check that the key is still valid, and this machine's clock. For your own account, run: {_SIGN_IN}"
        raise failure(
            "authentication_rejected", "Google refused the credentials", hint=hint, native=exc
        ) from None
