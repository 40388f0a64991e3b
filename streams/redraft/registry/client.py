"""A schema registry, through confluent-kafka's own serializers. It needs the `registry` extra."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx2
from confluent_kafka.schema_registry import (
    AsyncSchemaRegistryClient,
    Schema,
    SchemaRegistryError,
    dual_schema_id_deserializer,
)
from confluent_kafka.schema_registry.avro import AsyncAvroDeserializer, AsyncAvroSerializer
from confluent_kafka.schema_registry.json_schema import AsyncJSONDeserializer, AsyncJSONSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext

from redraft.correction.document import Headers
from redraft.correction.published import Published
from redraft.correction.source import NoText
from redraft.registry.errors import RegistryDown
from redraft.settings import Settings, standard_variables
from redraft_validators import SetupError

_TIMEOUT_SECONDS = 10
_SCHEMA_NOT_FOUND = 40403
# The default asks the registry a question that only Confluent's newest can answer.
_BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


class Registry:
    """Its methods raise `RegistryDown` for anything that is not one message's own fault."""

    def __init__(self, settings: Settings) -> None:
        assert settings.schema_registry_url
        password = settings.schema_registry_password
        options = {
            "url": settings.schema_registry_url.get_secret_value(),
            "timeout": _TIMEOUT_SECONDS,
            "max.retries": 0,
            "basic.auth.user.info": password
            and f"{settings.schema_registry_username or ''}:{password.get_secret_value()}",
            "ssl.ca.location": _path(settings.schema_registry_ca_file),
            "ssl.certificate.location": _path(settings.schema_registry_cert_file),
            "ssl.key.location": _path(settings.schema_registry_key_file),
        }
        try:
            with standard_variables():
                self._client: Any = AsyncSchemaRegistryClient(
                    {name: value for name, value in options.items() if value is not None}
                )
        except (OSError, ValueError) as error:
            said = settings.redact(str(error))
            raise SetupError(
                f"the REDRAFT_SCHEMA_REGISTRY_* settings cannot work: {said}"
            ) from None
        self._redact = settings.redact
        self._readers: dict[str, Any] = {}
        self._writers: dict[str, Any] = {}

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._client:
            self._readers["AVRO"] = await AsyncAvroDeserializer(self._client, conf=_BY_TOPIC)
            self._readers["JSON"] = await AsyncJSONDeserializer(
                None, schema_registry_client=self._client, conf=_BY_TOPIC | {"validate": False}
            )
            yield

    async def decode(self, topic: str, data: bytes, headers: Headers) -> Any:
        """The decoded value. Raises `NoText` unless it fits a schema that the registry has."""
        context = SerializationContext(topic, MessageField.VALUE, list(headers))
        named = SchemaId("")
        try:
            dual_schema_id_deserializer(data, context, named)
            with self._outages(is_request_only=True):
                if named.id is None:
                    schema = await self._client.get_schema_by_guid(str(named.guid))
                else:
                    schema = await self._client.get_schema(named.id)
            if (kind := schema.schema_type or "AVRO") not in self._readers:
                raise NoText(f"its schema is {kind}, which is not read: give the Source a decode=")
            with self._outages():
                return await self._readers[kind](data, context)
        except (NoText, RegistryDown):
            raise
        except SchemaRegistryError:
            raise NoText(f"the schema registry has no schema {named.id or named.guid}") from None
        except Exception as error:
            raise NoText(f"the value does not fit its schema: {type(error).__name__}") from None

    async def register(self, topic: str, published: Published) -> None:
        """Raises `SetupError` if the registry refuses the schema."""
        schema = await self._known(topic, published) or await self._added(topic, published)
        options = _BY_TOPIC | {"auto.register.schemas": False}
        if published.avro:
            writer = await AsyncAvroSerializer(self._client, schema, conf=options)
        else:
            options |= {"validate": False}
            writer = await AsyncJSONSerializer(schema, self._client, conf=options)
        self._writers[topic] = writer

    async def check(self) -> None:
        # A login that may not list the subjects is still a good one.
        with (
            contextlib.suppress(SchemaRegistryError),
            self._outages(expected=(403,), is_request_only=True),
        ):
            await self._client.get_subjects()

    async def would_take(self, topic: str, published: Published) -> bool:
        """Whether it has the schema, or finds it compatible. Nothing is registered."""
        if await self._known(topic, published):
            return True
        for schema in _forms(published):
            try:
                with self._outages(expected=(404, 409, 422), is_request_only=True):
                    if await self._client.test_compatibility(f"{topic}-value", schema):
                        return True
            except SchemaRegistryError as error:
                if error.http_status_code == 404:
                    return True  # The subject is new.
        return False

    async def _known(self, topic: str, published: Published) -> Schema | None:
        """A login that may only read can still use a schema that is there."""
        for schema in _forms(published):
            with (
                contextlib.suppress(SchemaRegistryError),
                self._outages(expected=(404, 422), is_request_only=True),
            ):
                await self._client.lookup_schema(f"{topic}-value", schema)
                return schema
        return None

    async def _added(self, topic: str, published: Published) -> Schema:
        for schema in _forms(published):
            try:
                with self._outages(expected=(401, 403, 409, 422), is_request_only=True):
                    await self._client.register_schema_full_response(f"{topic}-value", schema)
                return schema
            except SchemaRegistryError as error:
                said = self._redact(str(error.error_message))[:300]
                if error.http_status_code in (401, 403):
                    said = "this login may not add it. Start once with a login that may"
        raise SetupError(f"the schema registry refuses the schema for {topic}: {said}")

    async def encode(self, topic: str, published: Published, data: Any) -> bytes:
        value = published.avro.value(data) if published.avro else data
        with self._outages():
            context = SerializationContext(topic, MessageField.VALUE)
            framed: bytes | None = await self._writers[topic](value, context)
        # The serializers would make a tombstone of a record that is null.
        if framed is None:
            raise TypeError("a record that is null cannot be published with publish_as")
        return framed

    @contextlib.contextmanager
    def _outages(
        self, expected: tuple[int, ...] = (), *, is_request_only: bool = False
    ) -> Iterator[None]:
        """Turn transient errors into `RegistryDown`. The `expected` HTTP statuses pass through."""
        where = "the schema registry at REDRAFT_SCHEMA_REGISTRY_URL"
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status in expected or error.error_code == _SCHEMA_NOT_FOUND:
                raise
            advice = ": check REDRAFT_SCHEMA_REGISTRY_USERNAME and its password" * (
                status in (401, 403)
            )
            raise RegistryDown(f"{where} answers HTTP {status}{advice}") from None
        except httpx2.HTTPError as error:
            said = self._redact(str(error)) or type(error).__name__
            advice = ": set REDRAFT_SCHEMA_REGISTRY_CA_FILE" * ("CERTIFICATE" in said)
            raise RegistryDown(f"{where} does not answer ({said}){advice}") from None
        except Exception:
            # A proxy in front of it may send a page of its own, with any status.
            if is_request_only:
                raise RegistryDown(f"{where} does not answer as a registry does") from None
            raise


def _forms(published: Published) -> list[Schema]:
    """The schema that can gain fields, and then the one that earlier releases registered.

    A registry would not let an earlier release's JSON Schema be changed to the first form.
    """
    if published.avro:
        text = json.dumps(published.avro.schema)
        earlier = json.dumps(json.loads(text, object_hook=_without_default))
        return [Schema(each, "AVRO") for each in dict.fromkeys((text, earlier))]
    forms = (published.output.published(can_grow=each) for each in (True, False))
    texts = dict.fromkeys(json.dumps({"title": published.output.name} | each) for each in forms)
    return [Schema(text, "JSON") for text in texts]


def _without_default(node: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases gave an Avro field no default but null."""
    return {key: value for key, value in node.items() if key != "default" or value is None}


def _path(path: object) -> str | None:
    return str(path) if path else None
