"""What managed brokers, registries and buckets do that plain ones do not."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.produce import ProduceRequest
from jsonschema_rs import is_valid
from pydantic import BaseModel, create_model

from redraft import Agent, App, SetupError
from redraft.app import plans
from redraft.broker.errors import MessageTooLarge
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import Message
from redraft.check.services import registry_findings
from redraft.readers.kinds import Unreadable
from redraft.registry import framing
from redraft.settings import Settings
from redraft.store import StoreRefused, store_for
from redraft.topics import creating
from simulation.broker import _Client


async def test_a_broker_that_hangs_up_on_a_large_request_takes_all_but_that_message(
    kafka, monkeypatch
):
    send = AIOKafkaConnection.send

    def hanging_up(self, request, expect_response=True):
        sent = request._topics if isinstance(request, ProduceRequest) else ()
        if sum(len(data) for _, batches in sent for _, data in batches) > 1_046_528:
            self.close()
        return send(self, request, expect_response)

    monkeypatch.setattr(AIOKafkaConnection, "send", hanging_up)
    kafka.create("retry", 12, {"max.message.bytes": "5000000"})
    sizes = [200_000] * 36 + [1_100_000, 900_000]
    async with KafkaBroker(Settings(broker=kafka.address)).producer() as producer:
        each = (
            Message(kafka.topic("retry"), None, b"x" * n, [], at % 12) for at, n in enumerate(sizes)
        )
        async with asyncio.timeout(14):
            results = await asyncio.gather(*map(producer.send, each), return_exceptions=True)
    assert [type(each) for each in results if each] == [MessageTooLarge]
    assert sorted(len(each.value) for each in kafka.read("retry")) == [200_000] * 36 + [900_000]


def test_topics_are_made_without_the_settings_that_a_broker_refuses(world, monkeypatch):
    create = _Client.create_topics

    async def refusing(self, topics):
        refused = {
            t.name: "PolicyViolation" for t in topics if "max.compaction.lag.ms" in t.configs
        }
        return refused | await create(self, [each for each in topics if each.name not in refused])

    monkeypatch.setattr(_Client, "create_topics", refusing)
    world.run(creating.ensure(world.broker(), ["a.input", "a.review"]))
    configs = world.cluster.topics["a.review"].configs
    assert configs == {"cleanup.policy": "compact", "retention.ms": "-1"}


@pytest.fixture
async def registry():
    """It has Confluent's rule for adding a property to a JSON Schema."""
    state = SimpleNamespace(schemas=[], may_write=True)

    def is_compatible(old, new):
        added = new["properties"].keys() - old["properties"].keys()
        is_closed = old.get("additionalProperties") is False
        closes = new.get("additionalProperties") is False and not is_closed
        return not closes and (not added or (is_closed and not added & set(new["required"])))

    async def answer(request):
        if request.method == "GET":
            return web.json_response([])
        schema = (await request.json())["schema"]
        if request.path.startswith("/compatibility"):
            old, new = map(json.loads, (state.schemas[-1], schema))
            return web.json_response({"is_compatible": is_compatible(old, new)})
        if request.path.endswith("/versions"):
            if not state.may_write:
                return web.json_response({"error_code": 40301, "message": "denied"}, status=403)
            if state.schemas and not is_compatible(*map(json.loads, (state.schemas[-1], schema))):
                return web.json_response({"error_code": 409, "message": "incompatible"}, status=409)
            state.schemas.append(schema)
        elif schema not in state.schemas:
            return web.json_response({"error_code": 40403, "message": "not found"}, status=404)
        at = state.schemas.index(schema) + 1
        return web.json_response({"id": at, "version": at, "subject": "s", "schema": schema})

    async with RawTestServer(answer) as server:

        async def publish(model, form="json_schema", **record):
            task = Agent("a", model, publish_as=form).published
            async with framing.opened(
                Settings(schema_registry_url=str(server.make_url("")))
            ) as own:
                await own.register("a.validated", task)
                return int.from_bytes((await own.encode("a.validated", task, record))[1:5])

        async def check(model):
            own = plans(App(Agent("a", model, publish_as="json_schema"))).values()
            settings = Settings(schema_registry_url=str(server.make_url("")))
            return [each.status for each in await registry_findings(list(own), settings)]

        state.publish, state.check = publish, check
        yield state


class Line(BaseModel):
    name: str


OLD = create_model("Bill", total=(int, ...), lines=(list[Line], ...))
NEW = create_model("Bill", __base__=OLD, currency=(str, "EUR"), note=(str | None, None))


async def test_a_field_with_a_default_can_be_added_to_a_json_schema(registry):
    assert [await registry.publish(each) for each in (OLD, NEW)] == [1, 2]
    schema = json.loads(registry.schemas[-1])
    assert schema["$defs"]["Line"]["additionalProperties"] is False
    assert is_valid(schema, NEW(total=1, lines=[Line(name="a")]).model_dump())


async def test_check_finds_a_schema_that_would_be_refused_and_registers_none(registry):
    await registry.publish(OLD)
    assert await registry.check(NEW) == ["ok", "ok"]
    assert await registry.check(create_model("Bill", __base__=OLD, due=(int, ...))) == [
        "ok",
        "failed",
    ]
    assert len(registry.schemas) == 1


async def test_a_login_that_may_only_read_uses_the_schema_that_a_release_registered(registry):
    output = Agent("a", OLD).output
    registry.schemas, registry.may_write = (
        [json.dumps({"title": "Bill"} | output.published())],
        False,
    )
    assert await registry.publish(OLD) == 1
    with pytest.raises(SetupError, match="this login may not add it"):
        await registry.publish(NEW)


async def test_such_a_login_uses_a_releases_avro_schema_which_had_no_defaults(registry):
    fields = [{"name": "unit", "type": "string"}]
    registry.schemas = [json.dumps({"type": "record", "name": "Bill", "fields": fields})]
    registry.may_write = False
    assert await registry.publish(create_model("Bill", unit=(str, "kg")), "avro", unit="g") == 1


async def test_without_the_right_to_list_a_missing_file_is_no_endless_outage(monkeypatch):
    async def answer(request):
        is_there = request.path == "/bucket/a b.pdf"
        return (
            web.Response(body=b"1", headers={"ETag": "1"}) if is_there else web.Response(status=403)
        )

    async with RawTestServer(answer) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", str(server.make_url("")))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "test")
        store = store_for(Settings(document_store="s3://bucket"))
        with pytest.raises(StoreRefused, match="allow s3:ListBucket"):
            await store.get("missing.pdf", 9)
        assert await store.get(store.name_in(b"s3://bucket/a%20b.pdf"), 9) == b"1"
        with pytest.raises(Unreadable, match=r"no such file.*send %20"):
            await store.get(store.name_in(b"s3://bucket/a+b.pdf"), 9)
