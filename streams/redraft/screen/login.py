"""Who a request is from, and whether another site has forged it."""

import base64
import hmac
import ipaddress
import math
from collections.abc import Callable

from aiohttp import web

from redraft import host
from redraft.settings import Settings
from redraft_validators import SetupError

PROXY_SECRET = "X-Redraft-Proxy-Secret"
# Against CSRF: no form can send this header, and another site's script fails the CORS preflight.
OWN_PAGE = "X-Redraft-Screen"


_FREE_GUESSES = 3
_LONGEST_WAIT_SECONDS = 30
_FORGOTTEN_SECONDS = 900

# A client's address, and the user name that it gave.
Guesser = tuple[str, str]


class _Guesses:
    """After a few wrong passwords, each further one doubles the wait before the next try."""

    def __init__(self) -> None:
        # The count of wrong passwords, and the time and hash of the last.
        self._wrong: dict[Guesser, tuple[int, float, int]] = {}

    def wait(self, guesser: Guesser) -> int:
        count, at, _ = self._wrong.get(guesser, (0, 0, 0))
        if count < _FREE_GUESSES:
            return 0
        seconds = min(2 ** min(count - _FREE_GUESSES, 10), _LONGEST_WAIT_SECONDS)
        return max(math.ceil(at + seconds - host.monotonic()), 0)

    def note(self, guesser: Guesser, guess: str) -> None:
        now = host.monotonic()
        self._wrong = {k: v for k, v in self._wrong.items() if now - v[1] < _FORGOTTEN_SECONDS}
        count, _, last = self._wrong.get(guesser, (0, 0, 0))
        # An open tab repeats a password that has been changed, and must not lock its owner out.
        if hash(guess) != last:
            self._wrong[guesser] = count + 1, now, hash(guess)


class Login:
    def __init__(self, settings: Settings, local_user: Callable[[], str]) -> None:
        self._users = {
            name: each.get_secret_value() for name, each in settings.review_users.items()
        }
        self._guesses = _Guesses()
        self._header, self._secret = settings.review_user_header, settings.review_proxy_secret
        if bool(self._header) != bool(self._secret):
            raise SetupError(
                "REDRAFT_REVIEW_USER_HEADER and REDRAFT_REVIEW_PROXY_SECRET go together: "
                f"have the proxy send that secret as {PROXY_SECRET}"
            )
        if not all(
            name.isprintable() and ":" not in name and key for name, key in self._users.items()
        ):
            raise SetupError("REDRAFT_REVIEW_USERS needs names with no colon, each with a password")
        self._local_user = "" if self._users or self._header else local_user()
        if self._local_user and not _is_loopback(settings.http_host):
            raise SetupError(
                f"the screen shows documents, so on {settings.http_host} it needs a login: "
                "set REDRAFT_REVIEW_USERS, or REDRAFT_REVIEW_USER_HEADER behind a proxy"
            )

    def reviewer(self, request: web.Request) -> str:
        """The reviewer's name. Raises an HTTP error if the request may not be served."""
        is_foreign = request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
        if request.method not in ("GET", "HEAD") and (
            is_foreign or OWN_PAGE not in request.headers
        ):
            raise web.HTTPForbidden(text="only the screen's own page may send this")
        if self._local_user:
            # Against DNS rebinding: another site can point its own name at this machine.
            if not _is_loopback(request.url.host or ""):
                raise web.HTTPForbidden(text="with no login, open the screen as localhost")
            return self._local_user
        if self._header and self._secret:
            name = request.headers.get(self._header, "").strip()
            is_proxy = _same(request.headers.get(PROXY_SECRET, ""), self._secret.get_secret_value())
            if is_proxy and name and name.isprintable():
                return name[:200]
        if not self._users:
            raise web.HTTPForbidden(text="open the screen through its proxy")
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        try:
            name, _, password = base64.b64decode(encoded).decode().partition(":")
        except ValueError:
            name = password = ""
        if scheme.lower() == "basic" and password:
            # Unknown names count as one, so that they take no memory.
            guesser = request.remote or "", name if name in self._users else ""
            if seconds := self._guesses.wait(guesser):
                said = f"too many wrong passwords: try again in {seconds} s"
                raise web.HTTPTooManyRequests(text=said, headers={"Retry-After": str(seconds)})
            if _same(password, self._users.get(name, "")):
                return name
            self._guesses.note(guesser, f"{name}:{password}")
        asking = {"WWW-Authenticate": 'Basic realm="redraft review", charset="UTF-8"'}
        raise web.HTTPUnauthorized(headers=asking)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
