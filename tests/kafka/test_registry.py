"""Framed values, against confluent-kafka's own serializers and franz-go's in-memory registry."""

import datetime as dt
import json
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import SerializationContext

from cluster import calls, good, is_correction, lines, texts
from redraft.testing import ScriptedModel
from services import until

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}
TICKET = {
    "type": "record",
    "name": "Ticket",
    "fields": [
        {"name": "body", "type": "string"},
        {"name": "day", "type": {"type": "int", "logicalType": "date"}},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "OLD"]}},
        {"name": "note", "type": ["null", "string"], "default": None},
        {"name": "prices", "type": {"type": "array", "items": {"type": "array", "items": PRICE}}},
    ],
}
VALUE = {"body": "hello", "day": dt.date(2027, 1, 2), "state": "NEW", "note": None}
VALUE["prices"] = [[Decimal("12.50")], []]
AS_JSON = VALUE | {"day": "2027-01-02", "prices": [["12.50"], []]}
MODEL = """
    import datetime, decimal, typing

    class Ticket(BaseModel):
        body: str
        day: datetime.date
        state: typing.Literal["NEW", "OLD"]
        note: str | None = None
        prices: list[list[decimal.Decimal]]
"""


def context(kafka, kind):
    return SerializationContext(kafka.topic(kind), "value")


def avro(kafka, registry, value=VALUE):
    write = AvroSerializer(registry.client, json.dumps(TICKET), conf=BY_TOPIC)
    return write(value, context(kafka, "raw"))


def test_their_serializers_values_are_read(kafka, registry):
    schema = json.dumps({"title": "Ticket", "type": "object"})
    write = JSONSerializer(schema, registry.client, conf=BY_TOPIC)
    kafka.send(avro(kafka, registry), write(AS_JSON, context(kafka, "json")), kind="raw")
    app = kafka.app("""
        def typed(item, document):
            if item.count == 1:
                yield Violation("count", f"is no {type(document.value['day']).__name__}")
            assert document.value["body"] == "hello"

        app = App(Agent(NAME, Item, checks=[typed], source=Source(NAME + ".raw")))
    """)
    with ScriptedModel(lambda r: good(r) | {"count": 1 + is_correction(r)}) as model:
        kafka.worker(app)
        assert [end.kind for end in kafka.ends(2)] == ["validated"] * 2
    assert {text: json.loads(text) for text in calls(model)}.popitem()[1] == AS_JSON
    assert len(calls(model)) == 1
    assert {hop.json["feedback"].split()[-1] for hop in kafka.read("retry")} == {"date", "str"}


@pytest.mark.parametrize("form", ["avro", "json_schema"])
def test_their_deserializers_read_our_records(kafka, registry, form):
    app = kafka.app(MODEL + f"\n    app = App(Agent(NAME, Ticket, publish_as={form!r}))")
    kafka.send("a ticket")
    with ScriptedModel(AS_JSON):
        kafka.worker(app)
        [end] = kafka.ends(1)
    if form == "avro":
        read, expected = AvroDeserializer(registry.client, conf=BY_TOPIC), VALUE
    else:
        read = JSONDeserializer(None, schema_registry_client=registry.client, conf=BY_TOPIC)
        expected = AS_JSON
    assert read(end.value, context(kafka, "validated")) == expected
    assert registry.client.get_subjects() == [f"{kafka.name}.validated-value"]
    [shown] = lines(kafka.run("tail", kafka.name, "-n", 1).stdout)
    assert (shown["record"]["day"], float(shown["record"]["prices"][0][0])) == ("2027-01-02", 12.5)
    [unread] = lines(kafka.run("tail", kafka.name, "-n", 1, schema_registry_url="").stdout)
    assert "REDRAFT_SCHEMA_REGISTRY_URL" in unread["error"]


@pytest.mark.parametrize("more", ["", ', publish_as="avro"'])
def test_a_registry_that_is_down_costs_no_document_and_no_call(kafka, registry, more):
    kafka.send(*[avro(kafka, registry)] * 5, b"\0\0\0\x03\xe7unknown", kind="raw")
    registry.switch()
    app = kafka.app(
        f'app = App(Agent(NAME, Item, source=Source(NAME + ".raw", text="body"){more}))'
    )
    with ScriptedModel(good) as model:
        worker = kafka.start(app)
        until(lambda: "answers HTTP 503" in worker.get("/readyz")[1])
        until(lambda: "schema registry" in kafka.run("status", kafka.name).stdout)
        assert (model.requests, kafka.read("dead-letter")) == ([], [])
        registry.switch()
        kafka.ends(6)
    [letter] = kafka.read("dead-letter")
    assert (len(model.requests), letter.json["error"]) == (
        5,
        "the schema registry has no schema 999",
    )
    assert "registry-password" not in worker.log


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"schema_registry_password": "wrong-one"}, "REDRAFT_SCHEMA_REGISTRY_USERNAME"),
        ({"schema_registry_ca_file": ""}, "REDRAFT_SCHEMA_REGISTRY_CA_FILE"),
    ],
)
def test_a_wrong_login_or_certificate_is_named(kafka, registry, change, said):
    with ScriptedModel(good):
        worker = kafka.start(kafka.app('app = App(Agent(NAME, Item, publish_as="avro"))'), **change)
        assert until(lambda: said in worker.get("/readyz")[1])


def test_a_framed_value_with_no_registry_names_the_setting_and_can_be_replayed(kafka, registry):
    kafka.send(avro(kafka, registry), kind="raw")
    app = kafka.app('app = App(Agent(NAME, Item, source=Source(NAME + ".raw", text="body")))')
    with ScriptedModel(good):
        worker = kafka.worker(app, schema_registry_url="")
        assert "set REDRAFT_SCHEMA_REGISTRY_URL" in kafka.ends(1)[0].json["error"]
        assert worker.stop() == 0
        assert '"day":"2027-01-02"' in kafka.run("dead-letters", "show", kafka.name).stdout
        kafka.worker(app)
        kafka.run("dead-letters", "replay", kafka.name)
        kafka.ends(2)
    assert texts(kafka.read("validated")) == ["hello"]


def test_publish_as_needs_a_registry(kafka):
    with ScriptedModel(good):
        result = kafka.run("worker", kafka.app('app = App(Agent(NAME, Item, publish_as="avro"))'))
    assert (result.returncode, "set REDRAFT_SCHEMA_REGISTRY_URL" in result.stderr) == (1, True)
