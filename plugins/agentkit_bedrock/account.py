"""This module finds the region and the credentials, and signs requests. It holds all use of botocore.

botocore is slow to import, and may read files, run a program or ask a server, so all of it runs on a thread.
"""

from __future__ import annotations

import functools
import os
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from agentkit import AgentError, Host
from agentkit.authoring import environment, failure, run_blocking, safe_name
from agentkit_bedrock.settings import BedrockSettings

T = TypeVar("T")

_REGION = r"[a-z]{2,4}(?:-[a-z]+){1,2}-\d{1,2}"
_SIGN_IN = "Check the profile, and sign in again if it uses SSO or a temporary key."
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_PROFILES = ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
_IDENTITY = (*_KEYS, *_PROFILES, "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_CREDENTIAL_EXPIRATION")


class Account:
    """An account is what one provider's settings and AWS's own configuration say about who is calling."""

    def __init__(self, settings: BedrockSettings, host: Host) -> None:
        self.region = ""
        self._settings, self._host = settings, host
        self._variables = _variables()
        self._credentials: Any = None
        self._masked: object = None

    async def find_region(self, address: str) -> None:
        """Take the setting, the region in `address`, the environment's or the profile's."""
        named = re.search(rf"bedrock-runtime(?:-fips)?\.({_REGION})\.", address)
        variables = (environment().get(name, "").strip() for name in ("AWS_REGION", "AWS_DEFAULT_REGION"))
        region = self._settings.region or (named and named[1]) or next(filter(None, variables), None)
        region = region or await _ask_aws(lambda: self._session.get_config_variable("region"))
        if not region:
            hint = "Set region, or the variable AWS_REGION."
            raise AgentError("invalid_config", "no AWS region was given", hint=hint)
        self.region = region.strip().lower()
        if not re.fullmatch(_REGION, self.region):  # It becomes part of a host's name.
            hint = "Give its code, such as us-east-1."
            raise AgentError("invalid_config", f'"{safe_name(region)}" is not an AWS region', hint=hint)

    async def find_credentials(self) -> None:
        self._credentials = await _ask_aws(self._search)
        if self._credentials is None:
            hint = "Set profile, an access key or api_key, or the variables AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK."
            raise AgentError(
                "invalid_config", "no AWS credentials were found", detail="missing_api_key", hint=hint
            )

    async def sign(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        """Return `headers` with a Signature Version 4. Credentials that are about to expire are renewed."""
        keys, signed = await _ask_aws(lambda: self._sign(method, url, body))
        if keys != self._masked:
            self._masked = keys
            for secret in filter(None, keys[:3]):
                self._host.add_secret(secret)
        return {**headers, **signed}

    @functools.cached_property
    def _session(self) -> Any:
        from botocore.configprovider import ConfigChainFactory
        from botocore.session import Session

        session = Session(profile=self._settings.profile)
        chains, store = ConfigChainFactory(session, self._variables), session.get_component("config_store")
        for name in ("profile", "config_file", "credentials_file"):
            key, variables, default, convert = session.SESSION_VARIABLES[name]
            store.set_config_provider(
                name, chains.create_config_chain(name, variables, key, default, convert)
            )
        return session

    def _search(self) -> Any:
        settings = self._settings
        if settings.access_key_id:
            keys = settings.access_key_id, settings.secret_access_key, settings.session_token
            self._session.set_credentials(*(key.get_secret_value() if key else None for key in keys))
        self._session.set_config_variable("region", self.region)  # A role is assumed in that region.
        if not settings.access_key_id and settings.profile is None:  # Either one outranks keys in variables.
            self._session.get_component("credential_provider").get_provider("env").environ = self._variables
        return self._session.get_credentials()

    def _sign(self, method: str, url: str, body: bytes) -> tuple[Any, dict[str, str]]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        # Only the host, the date and the token are signed, since a proxy may rewrite other headers.
        keys, request = self._credentials.get_frozen_credentials(), AWSRequest(method, url, data=body)
        SigV4Auth(keys, "bedrock", self.region).add_auth(request)
        return keys, dict(request.headers)


def _variables() -> Mapping[str, str]:
    """The environment and the config's `env_file`. If the former says who is calling, the latter has no say in it."""
    named = all(map(os.environ.get, _KEYS)) or any(map(os.environ.get, _PROFILES))
    filed = {k: v for k, v in environment().items() if v and k not in os.environ}
    added = {k: v for k, v in filed.items() if not (named and k in _IDENTITY)}
    return ChainMap(os.environ, added)  # It is no copy, since keys that expire are read again.


async def _ask_aws(work: Callable[[], T]) -> T:
    def classified() -> T:
        from botocore import exceptions

        try:
            return work()
        except exceptions.ProfileNotFound as exc:
            message = f'there is no AWS profile "{safe_name(exc.kwargs["profile"])}"'
            raise AgentError("invalid_config", message, hint="Check profile and AWS_PROFILE.") from None
        except (exceptions.ConfigParseError, exceptions.PartialCredentialsError) as exc:
            message = "AWS's config files or variables are incomplete or cannot be read"
            hint = "Check them with: aws configure list"
            raise AgentError("invalid_config", message, hint=hint, native=exc) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as exc:
            raise failure("transport_failure", "AWS's sign-in could not be reached", native=exc) from None
        except Exception as exc:
            message = f"AWS credentials could not be had ({safe_name(type(exc).__name__)})"
            raise failure("authentication_rejected", message, hint=_SIGN_IN, native=exc) from None

    return await run_blocking(classified)
