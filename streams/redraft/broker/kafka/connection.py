"""How every client reaches the broker, and what to say when it cannot."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import AIOKafkaConnection, CloseReason, create_conn
from aiokafka.errors import AuthenticationFailedError, KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from redraft.broker.kafka.errors import translated
from redraft.settings import Settings
from redraft_validators import SetupError

_CONNECT_SECONDS = 5


def _minding_resets(send: Callable[..., Any]) -> Callable[..., Any]:
    """Make a write to a socket that was just reset a connection error, which every client retries.

    uvloop raises `RuntimeError` there. aiokafka does not expect that, and it would end the worker.
    """

    def checked(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(reason=CloseReason.CONNECTION_BROKEN)
        return send(connection, *arguments, **options)

    return checked


AIOKafkaConnection.send = _minding_resets(AIOKafkaConnection.send)
AIOKafkaConnection._send_sasl_token = _minding_resets(AIOKafkaConnection._send_sasl_token)


def options(settings: Settings) -> dict[str, Any]:
    """The arguments that all of aiokafka's clients share."""
    return {"bootstrap_servers": settings.broker, "client_id": "redraft", **_security(settings)}


def _security(settings: Settings) -> dict[str, Any]:
    has_tokens = bool(settings.sasl_oauth_token_url or settings.sasl_oauth_function)
    has_tokens = has_tokens or settings.sasl_mechanism == "OAUTHBEARER"
    login = bool(settings.sasl_username or settings.sasl_password or has_tokens)
    files = bool(settings.ssl_ca_file or settings.ssl_cert_file)
    # A login goes over TLS unless SASL_PLAINTEXT is asked for by name.
    protocol = settings.security_protocol or (
        "SASL_SSL" if login else "SSL" if files else "PLAINTEXT"
    )
    chosen = f"REDRAFT_SECURITY_PROTOCOL is {protocol}"
    security: dict[str, Any] = {"security_protocol": protocol}
    if protocol.startswith("SASL") and has_tokens:
        from redraft.broker.kafka import oauth

        security["sasl_mechanism"] = "OAUTHBEARER"
        security["sasl_oauth_token_provider"] = oauth.tokens(settings)
    elif protocol.startswith("SASL"):
        if not (settings.sasl_username and settings.sasl_password):
            raise SetupError("a login needs both REDRAFT_SASL_USERNAME and REDRAFT_SASL_PASSWORD")
        security["sasl_mechanism"] = settings.sasl_mechanism
        security["sasl_plain_username"] = settings.sasl_username
        security["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    elif login:
        raise SetupError(f"a login is set but {chosen}: use SASL_SSL")
    if protocol.endswith("SSL"):
        try:
            context = ssl.create_default_context(cafile=settings.ssl_ca_file)
            # Python 3.13 would refuse certificates that Kafka's own clients take, as Strimzi's.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if settings.ssl_cert_file:
                context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password="")
        except OSError as error:
            raise SetupError(
                f"the REDRAFT_SSL_*_FILE settings must name unencrypted PEM files: {error}"
            ) from None
        security["ssl_context"] = context
    elif files:
        raise SetupError(f"a TLS file is set but {chosen}: use SSL or SASL_SSL")
    return security


async def require_broker(settings: Settings) -> None:
    """Raise a `SetupError` that names the cause, which aiokafka's own bootstrap only logs."""
    security = _security(settings)
    if tokens := security.get("sasl_oauth_token_provider"):
        await tokens.token()

    async def problem(address: str) -> str | None:
        host, _, port = address.rpartition(":")
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                connection = await create_conn(host.strip("[]"), int(port), **security)
                try:
                    # aiokafka overlooks a refused token, and the broker then names no node.
                    if not (await connection.send(MetadataRequest([]))).brokers:
                        raise AuthenticationFailedError
                finally:
                    connection.close()
        except ssl.SSLCertVerificationError as error:
            return (
                f"the certificate of {address} is not trusted ({error.verify_message}): "
                + ("check the host's name and " if settings.ssl_ca_file else "set ")
                + "REDRAFT_SSL_CA_FILE"
            )
        except (KafkaError, ssl.SSLError, ConnectionResetError, ValueError) as error:
            name = type(error).__name__
            if tokens and isinstance(error, KafkaError):
                return (
                    f"the broker at {address} refused the token ({name}): check that it takes "
                    "OAUTHBEARER there, and the token's audience and scope"
                )
            if "Authentication" in name or "Sasl" in name:
                return (
                    f"the broker at {address} refused the login ({name}): check "
                    "REDRAFT_SASL_USERNAME, REDRAFT_SASL_PASSWORD and REDRAFT_SASL_MECHANISM"
                )
            return (
                f"{address} does not speak Kafka over {security['security_protocol']} ({name}): "
                "check REDRAFT_BROKER and REDRAFT_SECURITY_PROTOCOL"
            )
        except OSError:
            return (
                f"no Kafka broker answers at {address}: start one or set REDRAFT_BROKER "
                "(`redraft worker APP --embedded` brings its own)"
            )
        return None

    problems = await asyncio.gather(*map(problem, settings.broker.split(",")))
    if all(problems):
        raise SetupError(problems[0])


@contextlib.asynccontextmanager
async def started(client: Any) -> AsyncIterator[Any]:
    """An aiokafka client for the length of a block. Closing it cannot hang on a dead broker."""
    try:
        with translated():
            await client.start()
        yield client
    finally:
        close = client.close if isinstance(client, AIOKafkaAdminClient) else client.stop
        await asyncio.wait([asyncio.ensure_future(close())], timeout=2)
