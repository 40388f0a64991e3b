"""One HTTP call to one server.

The provider's SDK supplies the headers, and OpenAI's SDK supplies the HTTP client. The body is sent
with that client directly. An SDK's `post` would double the CPU of a call whose body is already
bytes, and its retries would bypass the budget.
"""

import asyncio
import os
import ssl
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx2
import openai

from redraft.correction.events import Call
from redraft.correction.faults import Fault
from redraft.model.key import NoKey, RenewedKey
from redraft.model.manner import WIRES
from redraft.model.reply import read_reply
from redraft.settings import Server, standard_variables
from redraft_validators import SetupError
from redraft_validators.once import made_once

_EXTENSIONS = {"timeout": httpx2.Timeout(None, connect=10).as_dict()}
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
MAX_REPLY_BYTES = 8 * 2**20


class _TooLarge(httpx2.HTTPError):
    pass


class _NoCookies(httpx2.Cookies):
    def extract_cookies(self, response: httpx2.Response) -> None:
        """The aiohttp session beneath keeps them already, at less cost."""


class _Http(openai.DefaultAioHttpClient):
    cookies = _NoCookies()  # type: ignore[override]

    async def exchange(self, request: httpx2.Request) -> tuple[httpx2.Response, bytes]:
        """It reads no reply beyond the limit, however it is compressed."""
        response, content = await self.send(request, stream=True), bytearray()
        try:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise _TooLarge("")
        finally:
            await response.aclose()
        return response, bytes(content)


class Client:
    def __init__(
        self, server: Server, max_connections: int, key: RenewedKey | None, *, is_first: bool
    ) -> None:
        """`key` stands in for the server's own. Only the first server gets the SDKs' variables."""
        url = urlsplit(server.base_url)
        self._wire = WIRES[server.api]
        self.host = url.netloc.rpartition("@")[2]
        self.hostname = url.hostname or ""
        self._key = key
        limits = httpx2.Limits(max_connections=max_connections, keepalive_expiry=4)
        try:
            with standard_variables(with_sdks=is_first):
                self._http = _Http(
                    limits=limits,
                    verify=_ssl_context(os.getcwd(), *map(os.getenv, _CERTIFICATE_VARIABLES)),
                )
                sdk = sdk_of(server)(
                    base_url=url._replace(query="").geturl(),
                    api_key=server.api_key.get_secret_value() if server.api_key else "renewed",
                    default_headers={k: v.get_secret_value() for k, v in server.headers.items()},
                    http_client=self._http,
                )
        except OSError as error:
            raise SetupError(f"SSL_CERT_FILE cannot be read as PEM: {error}") from None
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise SetupError("HTTPS_PROXY must be a URL such as http://proxy:3128") from None
        path = self._wire.path(url.path.rstrip("/"))
        self._url = httpx2.URL(url._replace(path=path).geturl())
        self._headers = self._http.headers.copy()
        for given in (sdk.auth_headers, sdk.default_headers):
            for name, value in given.items():
                # The SDK describes its platform in eight headers, which cost CPU on every call.
                if isinstance(value, str) and not name.startswith("X-Stainless-"):
                    self._headers[name] = value

    async def send(self, body: bytes, timeout_seconds: float) -> Call:
        if not self._key:
            return await self._send(body, timeout_seconds, self._headers)
        try:
            key = await self._key.get()
        except NoKey as error:
            return Call(fault=Fault("no_key", label=str(error)))
        headers = self._headers.copy()
        headers["Authorization"] = f"Bearer {key}"
        call = await self._send(body, timeout_seconds, headers)
        if call.answer is not None:
            self._key.served()
        elif (
            call.fault and call.fault.cause in ("key", "forbidden") and await self._key.refused(key)
        ):
            return call._replace(fault=Fault("key_expired", label=call.fault.label))
        return call

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(self, body: bytes, timeout_seconds: float, headers: httpx2.Headers) -> Call:
        request = httpx2.Request(
            "POST", self._url, headers=headers, content=body, extensions=_EXTENSIONS
        )
        # The client's time-out is for each read, and its aiohttp transport reports a dropped
        # connection as one. So the limit on the whole call is kept here.
        try:
            async with asyncio.timeout(timeout_seconds):
                reply, content = await self._http.exchange(request)
        except TimeoutError:
            label = f"no reply within {timeout_seconds:g} s"
            return Call(fault=Fault("timeout", label=label), billed=None)
        except Exception as error:
            return _unanswered(error)
        status = 200 if reply.is_success else reply.status_code
        return read_reply(status, content, reply.headers, self._wire)


@made_once
def _ssl_context(*_where: str | None) -> ssl.SSLContext:
    """Reading the certificates would be most of the CPU of a run outside a session."""
    return httpx2.create_ssl_context()


def sdk_of(server: Server) -> Callable[..., Any]:
    if server.api == "openai":
        return openai.AsyncOpenAI
    try:
        import anthropic
    except ImportError:
        raise SetupError(
            "Anthropic's API needs an extra: pip install 'redraft[anthropic]'"
        ) from None
    return anthropic.AsyncAnthropic


def _unanswered(failure: BaseException) -> Call:
    for error in _causes(failure):
        match error:
            case _TooLarge():
                label = f"a reply of over {MAX_REPLY_BYTES // 2**20} MB"
                return Call(fault=Fault("oversized", label=label), billed=None)
            case aiohttp.ClientConnectorCertificateError():
                why = getattr(error.certificate_error, "verify_message", "not valid")
                return Call(fault=Fault("certificate", label=why))
            case aiohttp.ClientHttpProxyError(status=status):
                label = f"HTTP {status} from the proxy"
                return Call(fault=Fault("proxy" if status < 500 else "connection", label=label))
            case aiohttp.ClientProxyConnectionError():
                return Call(fault=Fault("connection", label="cannot connect to the proxy"))
            case aiohttp.ClientConnectorError(os_error=ssl.SSLError(reason=reason)):
                return Call(fault=Fault("connection", label=f"TLS failed: {reason}"))
            case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
                return Call(fault=Fault("connection", label="cannot connect"))
    return Call(fault=Fault("server", label="the connection dropped"), billed=None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
