"""Settings, read from the environment and `.env` and checked at start."""

import difflib
import os
import re
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

import pydantic
from dotenv import dotenv_values
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from redraft_validators import SetupError

_ENV_FILE = ".env"
_ENV_ENCODING = "utf-8-sig"
_LIKE_A_LIMIT = re.compile(r"tokens|budget|daily|_per_|(^|_)[tr]p[md]$")
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)[^\s@]{1,256}@")


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL such as https://api.openai.com/v1")
    return url


def _redis_url(url: SecretStr) -> SecretStr:
    parts = urlsplit(url.get_secret_value())
    if parts.scheme not in ("redis", "rediss", "unix") or parts.port == 0:
        raise ValueError("must be a URL such as redis://localhost:6379/0")
    return url


def _header_safe(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("holds a character that no key has; copy it again")
    return SecretStr(text)


def _brokers(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
        if not match or int(match[1]) > 65535:
            raise ValueError("must be host:port, or several with commas between")
    return ",".join(addresses)


_Url = Annotated[str, AfterValidator(_http_url)]
_Key = Annotated[SecretStr, AfterValidator(_header_safe)]
_Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(str.upper)
]


class Server(BaseModel, frozen=True, extra="forbid"):
    """An OpenAI-compatible server. Without a `model`, it is asked for the agent's own."""

    base_url: _Url
    api_key: _Key
    model: str | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="REDRAFT_",
        env_file=_ENV_FILE,
        env_file_encoding=_ENV_ENCODING,
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )

    base_url: _Url = Field(default="https://api.openai.com/v1", validation_alias="OPENAI_BASE_URL")
    api_key: _Key | None = Field(default=None, validation_alias="OPENAI_API_KEY")
    model: str | None = None
    failover: tuple[Server, ...] = ()
    model_timeout_seconds: PositiveFloat = 60
    check_timeout_seconds: PositiveFloat = 300
    max_in_flight: PositiveInt | None = None
    max_document_bytes: PositiveInt = 262_144
    max_give_up_share: float = Field(default=0.5, gt=0, le=1)

    tokens_per_minute: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None
    tokens_per_day: PositiveInt | None = None
    burst_seconds: PositiveFloat = 10
    max_budget_wait_seconds: float | None = Field(default=None, ge=0)
    redis_url: Annotated[SecretStr, AfterValidator(_redis_url)] | None = None

    broker: Annotated[str, AfterValidator(_brokers)] = "localhost:9092"
    group: str | None = None
    partitions: PositiveInt = 12
    session_timeout_seconds: float = Field(default=30, ge=1)
    drain_seconds: float = Field(default=20, ge=0)
    stuck_seconds: PositiveFloat = 120
    security_protocol: (
        Annotated[
            Literal["PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT"], BeforeValidator(str.upper)
        ]
        | None
    ) = None
    sasl_mechanism: _Mechanism = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    ssl_ca_file: FilePath | None = None
    ssl_cert_file: FilePath | None = None
    ssl_key_file: FilePath | None = None

    http_host: str = "127.0.0.1"
    http_port: int = Field(default=6066, ge=0, le=65535)
    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)
    ] = "INFO"
    log_documents: bool = False

    @classmethod
    def load(cls) -> Self:
        """Read the settings, or raise a one-line `SetupError` that repeats no value."""
        try:
            _refuse_misspelt([*os.environ, *dotenv_values(_ENV_FILE, encoding=_ENV_ENCODING)])
            return cls()
        except UnicodeDecodeError:
            raise SetupError(f"{_ENV_FILE} is not UTF-8 text: save it as UTF-8") from None
        except SettingsError:
            raise SetupError(
                'REDRAFT_FAILOVER must be a JSON list such as [{"base_url": "https://...", '
                '"api_key": "...", "model": "..."}]'
            ) from None
        except pydantic.ValidationError as error:
            problems = [
                ".".join([variable(str(e["loc"][0])), *map(str, e["loc"][1:])])
                + ": "
                + e["msg"].removeprefix("Value error, ")
                for e in error.errors()
            ]
            raise SetupError("; ".join(problems)) from None

    def servers(self) -> tuple[Server, ...]:
        """The model servers, in the order in which they are tried."""
        if self.api_key is None:
            raise SetupError(
                "OPENAI_API_KEY is not set: put it in the environment or .env "
                "(any text will do for a server that takes no key)"
            )
        return (Server(base_url=self.base_url, api_key=self.api_key), *self.failover)

    def redact(self, text: str) -> str:
        """`text` without any configured secret, or the password of any URL in it."""
        held = [self.api_key, self.sasl_password, *(server.api_key for server in self.failover)]
        secrets = [secret.get_secret_value() for secret in held if secret]
        if self.redis_url:
            secrets.append(unquote(urlsplit(self.redis_url.get_secret_value()).password or ""))
        for secret in secrets:
            # A stand-in key such as "x" is no secret, and hiding it would garble every word.
            if len(secret) > 5:
                text = text.replace(secret, "***")
        return _URL_PASSWORD.sub(r"\1***@", text)


def variable(field: str) -> str:
    """The environment variable behind a field of `Settings`."""
    known = Settings.model_fields.get(field)
    return str(known.validation_alias or f"REDRAFT_{field}").upper() if known else field.upper()


def _refuse_misspelt(names: list[str]) -> None:
    # An ignored REDRAFT_TOKENS_PER_HOUR would mean no budget at all. Other names pass, since
    # Kubernetes makes some from the names of services.
    known = [name for name in Settings.model_fields if variable(name).startswith("REDRAFT_")]
    for name in names:
        prefix, _, field = name.lower().partition("_")
        if prefix != "redraft" or field in known:
            continue
        if close := difflib.get_close_matches(field, Settings.model_fields, 1, 0.8):
            raise SetupError(f"{name} is not a setting: did you mean {variable(close[0])}?")
        if _LIKE_A_LIMIT.search(field) and not re.search(r"_(port|service_host)", field):
            limits = ", ".join(variable(each) for each in known if "_per_" in each)
            raise SetupError(f"{name} is not a setting: the limits are {limits}")
