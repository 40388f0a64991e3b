"""Settings, read from the environment and `.env` and checked at start."""

import contextlib
import difflib
import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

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
    PrivateAttr,
    SecretStr,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from redraft_validators import SetupError

_ENV_FILE = ".env"
_ENV_ENCODING = "utf-8-sig"
_LIKE_A_LIMIT = re.compile(r"tokens|dollars|budget|daily|monthly|_per_|(^|_)[tr]p[md]$")
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)[^\s@]{1,256}@")

# Other libraries read these from the environment.
_NETWORK = re.compile(r"(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|(OTEL|AWS)_\w+", re.IGNORECASE)
_CUSTOM_HEADERS = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS")
_OF_SDKS = (*_CUSTOM_HEADERS, "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY")
_ANY_KEY = "(any text will do for a server that takes no key)"
_changing_environment = threading.Lock()
_JSON_EXAMPLES = {
    "failover": 'a JSON list such as [{"base_url": "...", "api_key": "...", "model": "..."}]',
    "prices": 'JSON such as {"MODEL": {"input": 0.15, "output": 0.6}}',
    "review_users": 'JSON such as {"ana": "her password"}',
    "sasl_oauth_extensions": 'JSON such as {"logicalCluster": "lkc-123"}',
    "tenant_limits": 'JSON such as {"emea": {"dollars_per_day": 5}}',
}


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


def _store_url(url: str) -> str:
    if not re.fullmatch(r"file:///[^?#]+|s3://[a-zA-Z0-9._-]+(/[^?#]*)?", url):
        raise ValueError("must be a URL such as file:///srv/documents or s3://bucket/prefix")
    return url


def _archive_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    if re.fullmatch(r"sqlite:///(?!:memory:$).+", text):
        return SecretStr(text)
    # These errors would quote the URL.
    with contextlib.suppress(ValueError):
        parts = urlsplit(text)
        is_postgres = parts.scheme.removesuffix("+psycopg") in ("postgresql", "postgres")
        is_cut = "#" in text or "@" in parts.path or (not parts.path and "@" in parts.query)
        if is_postgres and parts.port != 0 and not is_cut:
            return SecretStr(text)
    raise ValueError(
        "must be sqlite:///FILE, or a URL such as postgresql://user:password@host:5432/database, "
        "with any / ? or # in the password written as %2F %3F or %23"
    )


def header_safe(key: str) -> str:
    text = key.strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("holds a character that no key has; copy it again")
    return text


def _brokers(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
        if not match or int(match[1]) > 65535:
            raise ValueError("must be host:port, or several with commas between")
    return ",".join(addresses)


_Url = Annotated[str, AfterValidator(_http_url)]
_Key = Annotated[
    SecretStr, AfterValidator(lambda key: SecretStr(header_safe(key.get_secret_value())))
]
_Api = Annotated[Literal["openai", "anthropic"], BeforeValidator(lambda name: str(name).lower())]
_Dollars = Annotated[Decimal, Field(ge=Decimal("0.000001"), le=10**6)]
_Rate = Annotated[Decimal, Field(ge=0, le=10**6)]
_Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"], BeforeValidator(str.upper)
]


class Server(BaseModel, frozen=True, extra="forbid"):
    """A model server. Without a `model`, it is asked for the agent's own."""

    base_url: _Url
    # None stands for the app's function.
    api_key: _Key | None
    model: str | None = None
    api: _Api = "openai"
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], _Key] = {}


class OwnPrice(BaseModel, frozen=True, extra="forbid"):
    """Dollars for a million tokens."""

    input: _Rate
    output: _Rate
    cached_input: _Rate | None = None
    cache_write: _Rate | None = None


class Allowance(BaseModel, frozen=True, extra="forbid"):
    """One tenant's limits."""

    tokens_per_minute: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None
    tokens_per_day: PositiveInt | None = None
    dollars_per_day: _Dollars | None = None
    dollars_per_month: _Dollars | None = None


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

    api: _Api = "openai"
    base_url: _Url = Field(default="https://api.openai.com/v1", validation_alias="OPENAI_BASE_URL")
    api_key: _Key | None = Field(default=None, validation_alias="OPENAI_API_KEY")
    anthropic_base_url: _Url = Field(
        default="https://api.anthropic.com", validation_alias="ANTHROPIC_BASE_URL"
    )
    anthropic_api_key: _Key | None = Field(default=None, validation_alias="ANTHROPIC_API_KEY")
    model: str | None = None
    failover: tuple[Server, ...] = ()
    model_timeout_seconds: PositiveFloat = 60
    check_timeout_seconds: PositiveFloat = 300
    max_in_flight: PositiveInt | None = None
    max_document_bytes: PositiveInt = 262_144
    max_file_bytes: PositiveInt = 100 * 2**20
    max_file_pages: PositiveInt = 1000
    readers: PositiveInt | None = None
    read_timeout_seconds: PositiveFloat = 900
    document_store: Annotated[str, AfterValidator(_store_url)] | None = None
    archive: Annotated[SecretStr, AfterValidator(_archive_url)] | None = None
    archive_days: PositiveFloat | None = None
    # A page of eight tiles on GPT-4o mini, which is the dearest that is known.
    image_tokens: PositiveInt = 48_200
    max_give_up_share: float = Field(default=0.5, gt=0, le=1)

    tokens_per_minute: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None
    tokens_per_day: PositiveInt | None = None
    dollars_per_day: _Dollars | None = None
    dollars_per_month: _Dollars | None = None
    prices: dict[str, OwnPrice] = {}
    tenant_header: str | None = None
    tenant_limits: dict[str, Allowance] = {}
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
    sasl_oauth_token_url: _Url | None = None
    sasl_oauth_client_id: str | None = None
    sasl_oauth_client_secret: SecretStr | None = None
    sasl_oauth_scope: str | None = None
    sasl_oauth_extensions: dict[str, str] = {}
    sasl_oauth_function: str | None = None
    ssl_ca_file: FilePath | None = None
    ssl_cert_file: FilePath | None = None
    ssl_key_file: FilePath | None = None

    schema_registry_url: SecretStr | None = None
    schema_registry_username: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_ca_file: FilePath | None = None
    schema_registry_cert_file: FilePath | None = None
    schema_registry_key_file: FilePath | None = None

    http_host: str = "127.0.0.1"
    http_port: int = Field(default=6066, ge=0, le=65535)
    review_users: dict[str, SecretStr] = {}
    review_user_header: str | None = None
    review_proxy_secret: SecretStr | None = None
    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)
    ] = "INFO"
    log_documents: bool = False

    # Secrets that are no setting: the latest keys from the app's function, and the SDK's headers.
    _renewed_keys: deque[str] = PrivateAttr(default_factory=lambda: deque(maxlen=8))
    _header_values: list[str] = PrivateAttr(default_factory=list)

    @classmethod
    def load(cls) -> Self:
        """Read the settings, or raise a one-line `SetupError` that repeats no value."""
        try:
            variables = _in_file() | dict(os.environ)
            _refuse_misspelt(list(variables))
            settings = cls()
        except UnicodeDecodeError:
            raise SetupError(f"{_ENV_FILE} is not UTF-8 text: save it as UTF-8") from None
        except SettingsError as error:
            name = next(each for each in _JSON_EXAMPLES if f'"{each}"' in str(error))
            raise SetupError(f"{variable(name)} must be {_JSON_EXAMPLES[name]}") from None
        except pydantic.ValidationError as error:
            problems = [
                ".".join([variable(str(e["loc"][0])), *map(str, e["loc"][1:])])
                + ": "
                + e["msg"].removeprefix("Value error, ")
                for e in error.errors()
            ]
            raise SetupError("; ".join(problems)) from None
        if settings.tenant_limits and not settings.tenant_header:
            raise SetupError(
                "REDRAFT_TENANT_LIMITS needs REDRAFT_TENANT_HEADER, to name the header"
            )
        if settings.archive_days and not settings.archive:
            raise SetupError("REDRAFT_ARCHIVE_DAYS needs REDRAFT_ARCHIVE, to name the database")
        if (settings.tenant_header or "").lower().startswith("redraft-"):
            raise SetupError(
                "REDRAFT_TENANT_HEADER must not start with redraft-: such headers are reserved, "
                "and are not passed on"
            )
        lines = "\n".join(variables.get(name, "") for name in _CUSTOM_HEADERS).splitlines()
        settings._header_values = [line.partition(":")[2].strip() for line in lines]
        return settings

    @property
    def caps(self) -> list[str]:
        """The variables that set a limit for the day or the month."""
        names = ("tokens_per_day", "dollars_per_day", "dollars_per_month")
        own = [variable(name) for name in names if getattr(self, name)]
        tenants = [getattr(each, name) for each in self.tenant_limits.values() for name in names]
        return own + [variable("tenant_limits")] * any(tenants)

    @property
    def limits_dollars(self) -> bool:
        every: list[Settings | Allowance] = [self, *self.tenant_limits.values()]
        return any(each.dollars_per_day or each.dollars_per_month for each in every)

    @property
    def servers(self) -> tuple[Server, ...]:
        """The model servers, in the order in which they are tried."""
        url, key = self.base_url, self.api_key
        if self.api == "anthropic":
            url, key = self.anthropic_base_url, self.anthropic_api_key
        return Server(base_url=url, api_key=key, api=self.api), *self.failover

    def keyed_servers(self, *, has_function: bool) -> tuple[Server, ...]:
        """`servers`, checked for keys. The app's `api_key` function replaces the first one's."""
        first, *others = self.servers
        if first.api_key is None and not has_function:
            has_other = self.api == "openai" and self.anthropic_api_key
            raise SetupError(
                f"{self.api.upper()}_API_KEY is not set: put it in the environment or .env "
                + ("(for Claude, set REDRAFT_API=anthropic)" if has_other else _ANY_KEY)
            )
        if not (has_function or all(server.api_key for server in others)):
            raise SetupError("REDRAFT_FAILOVER has a null api_key, and the app has no api_key=")
        return first.model_copy(update={"api_key": None}) if has_function else first, *others

    def names_for(self, index: int) -> dict[str, str]:
        """The settings behind `servers[index]`, as error messages name them."""
        if index:
            return {
                each: f"its {each} in REDRAFT_FAILOVER" for each in ("api_key", "base_url", "model")
            }
        names = {each: f"{self.api}_{each}".upper() for each in ("api_key", "base_url")}
        return names | {"model": "REDRAFT_MODEL"}

    def models_for(self, model: str | None) -> list[str]:
        """What each of the servers is asked for, when an agent asks for `model`."""
        if not (first := model or self.model):
            raise SetupError("no model is named: set REDRAFT_MODEL, or give the agent model=")
        return [first, *(server.model or first for server in self.failover)]

    def hide(self, key: str) -> None:
        if key not in self._renewed_keys:
            self._renewed_keys.append(key)

    def redact(self, text: str) -> str:
        """`text` without any configured secret, or the password of any URL in it."""
        held = [self.api_key, self.anthropic_api_key, self.sasl_password]
        held += [self.sasl_oauth_client_secret, self.schema_registry_password]
        held += [self.review_proxy_secret, *self.review_users.values()]
        held += [
            each for server in self.failover for each in (server.api_key, *server.headers.values())
        ]
        secrets = [secret.get_secret_value() for secret in held if secret]
        secrets += [*self._renewed_keys, *self._header_values]
        for url in filter(None, (self.redis_url, self.archive)):
            parts = urlsplit(url.get_secret_value())
            secrets += [
                unquote(parts.password or ""),
                dict(parse_qsl(parts.query)).get("password", ""),
            ]
        for secret in secrets:
            # A stand-in key such as "x" is no secret, and hiding it would garble every word.
            if len(secret) > 5:
                text = text.replace(secret, "***")
        return _URL_PASSWORD.sub(r"\1***@", text) if "@" in text else text


def _in_file() -> dict[str, str]:
    values = dotenv_values(_ENV_FILE, encoding=_ENV_ENCODING)
    return {name: value for name, value in values.items() if value}


@contextlib.contextmanager
def standard_variables(*, with_sdks: bool = True) -> Iterator[None]:
    """The environment as an HTTP client should see it while it is made.

    It gains the proxy, certificates, tracing and S3 login that `.env` names. The SDKs' own
    variables may hold secrets, so they are there for the first server only.
    """
    with _changing_environment:
        taken = {name.upper() for name in os.environ}
        changes: dict[str, str | None] = {
            name: value
            for name, value in _in_file().items()
            if (_NETWORK.fullmatch(name) or name in _OF_SDKS) and name.upper() not in taken
        }
        changes |= {} if with_sdks else dict.fromkeys(_OF_SDKS)
        before = {name: os.environ.get(name) for name in changes}
        try:
            _set_variables(changes)
            yield
        finally:
            _set_variables(before)


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value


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
        # Kubernetes would give a service named redraft-schema-registry such variables.
        is_of_service = re.search(r"_(port|service_host)", field)
        if is_of_service and field.startswith("schema_registry"):
            continue
        if close := difflib.get_close_matches(field, Settings.model_fields, 1, 0.8):
            raise SetupError(f"{name} is not a setting: did you mean {variable(close[0])}?")
        if _LIKE_A_LIMIT.search(field) and not is_of_service:
            limits = ", ".join(variable(each) for each in known if "_per_" in each)
            raise SetupError(f"{name} is not a setting: the limits are {limits}")
