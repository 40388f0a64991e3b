"""Tokens for an OAUTHBEARER login, from an OIDC endpoint or the user's function."""

import asyncio
import functools
import inspect
import logging
import pkgutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

import httpx2
from aiokafka.abc import AbstractTokenProvider

from redraft.settings import Settings, standard_variables
from redraft_validators import SetupError

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_LONGEST_KEPT_SECONDS = 300
# For a token whose lifetime is not known. Even that helps, as connections open in bursts.
_BRIEFLY_KEPT_SECONDS = 1


class NoToken(ConnectionError):
    """aiokafka takes it for a failed connection, and tries again. The text holds no secret."""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """A broker ends a connection when its token expires, and the client then logs in afresh.

    Clients on two event loops share it, so it works on threads.
    """

    def __init__(self, settings: Settings) -> None:
        if bool(settings.sasl_oauth_token_url) == bool(settings.sasl_oauth_function):
            raise SetupError(
                "OAUTHBEARER needs one of REDRAFT_SASL_OAUTH_TOKEN_URL and "
                "REDRAFT_SASL_OAUTH_FUNCTION"
            )
        if settings.sasl_oauth_function:
            self._get = functools.partial(_from_function, _imported(settings.sasl_oauth_function))
        elif settings.sasl_oauth_client_id and settings.sasl_oauth_client_secret:
            self._get = functools.partial(_from_endpoint, settings)
        else:
            raise SetupError(
                "a token endpoint needs REDRAFT_SASL_OAUTH_CLIENT_ID and "
                "REDRAFT_SASL_OAUTH_CLIENT_SECRET"
            )
        self._settings = settings
        self._lock = threading.Lock()
        self._token = self._failure = ""
        self._renew_at = self._expires_at = 0.0

    def extensions(self) -> dict[str, str]:
        return self._settings.sasl_oauth_extensions

    async def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            await asyncio.to_thread(self._renew)
        if self._failure and time.monotonic() >= self._expires_at:
            raise NoToken(self._failure)
        return self._token

    def _renew(self) -> None:
        with self._lock:
            if (now := time.monotonic()) < self._renew_at:
                return
            try:
                token, seconds = self._get()
            except NoToken as error:
                if str(error) != self._failure:
                    log.warning("there is no new token for the broker: %s", error)
                self._failure, self._renew_at = str(error), time.monotonic() + _BRIEFLY_KEPT_SECONDS
                return
            self._settings.hide(token)
            self._token, self._failure, self._expires_at = token, "", now + seconds
            self._renew_at = now + (
                min(seconds / 2, _LONGEST_KEPT_SECONDS) or _BRIEFLY_KEPT_SECONDS
            )


_made: dict[int, Tokens] = {}


def tokens(settings: Settings) -> Tokens:
    """One for all the clients that share these settings."""
    if id(settings) not in _made:
        _made[id(settings)] = Tokens(settings)
    return _made[id(settings)]


def _imported(name: str) -> Any:
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(
            f"REDRAFT_SASL_OAUTH_FUNCTION must be module:function, and {name} is not: {error}"
        ) from None


def _from_function(function: Any) -> tuple[str, float]:
    """The token, and the seconds that it has left, or 0."""
    try:
        given = function()
        given = asyncio.run(given) if inspect.iscoroutine(given) else given
    except Exception as error:
        raise NoToken(f"REDRAFT_SASL_OAUTH_FUNCTION raised {type(error).__name__}") from None
    match given:
        case str(token) if token:
            return token, 0
        case [str(token), int() | float() as expires]:
            # AWS's signer counts in milliseconds, and confluent-kafka's callbacks in seconds.
            return token, max((expires / 1000 if expires > 1e11 else expires) - time.time(), 0)
    raise NoToken("REDRAFT_SASL_OAUTH_FUNCTION must return a token, or a token and its expiry")


def _from_endpoint(settings: Settings) -> tuple[str, float]:
    assert settings.sasl_oauth_client_secret
    form = {"grant_type": "client_credentials"}
    form |= {"scope": settings.sasl_oauth_scope} if settings.sasl_oauth_scope else {}
    login = (
        settings.sasl_oauth_client_id or "",
        settings.sasl_oauth_client_secret.get_secret_value(),
    )
    where = "REDRAFT_SASL_OAUTH_TOKEN_URL"
    try:
        with standard_variables():
            client = httpx2.Client(timeout=_TIMEOUT_SECONDS)
        with client:
            reply = client.post(settings.sasl_oauth_token_url or "", data=form, auth=login)
    except (httpx2.HTTPError, OSError) as error:
        raise NoToken(f"{where} does not answer: {settings.redact(str(error))}") from None
    if reply.status_code != 200:
        advice = ": check the client's id, secret and scope" * (
            reply.status_code in (400, 401, 403)
        )
        raise NoToken(f"{where} answers HTTP {reply.status_code}{advice}")
    try:
        said = reply.json()
        return str(said["access_token"]), float(said.get("expires_in") or 0)
    except (ValueError, LookupError, TypeError):
        raise NoToken(f"{where} answers with no access_token") from None
