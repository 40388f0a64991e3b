import datetime as dt
import enum
import io
import json
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import avro.schema
import fastavro
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from pydantic import BaseModel, Field, NaiveDatetime, computed_field, create_model

from redraft import Agent, SetupError
from redraft.testing import ScriptedModel


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Card(BaseModel):
    kind: Literal["card"]
    last: int


class Cash(BaseModel):
    kind: Literal["cash"]
    last: int


class Tree(BaseModel):
    children: list["Tree"]
    colour: Colour
    other: Colour | None


def model_of(annotation, default=...):
    return create_model("Record", x=(annotation, default))


def round_trip(output, data):
    own, buffer = Agent("a", output, publish_as="avro").published.avro, io.BytesIO()
    schema = fastavro.parse_schema(own.schema)
    fastavro.schemaless_writer(buffer, schema, own.value(data))
    return fastavro.schemaless_reader(io.BytesIO(buffer.getvalue()), schema)


LEAF = {"children": [], "colour": "red", "other": None}


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (dt.date, dt.date(1969, 12, 31)),
        (dt.datetime, dt.datetime(2027, 1, 2, 3, 4, 5, 6, dt.timezone(dt.timedelta(hours=2)))),
        (NaiveDatetime, dt.datetime(2027, 1, 2, 3, 4)),
        (dt.time, dt.time(23, 59, 1)),
        (Decimal, Decimal("-12345678901234567890.123456789")),
        (Decimal, Decimal("1E+3")),
        (UUID, UUID(int=7)),
        (float, 0.1),
        (int | float | None, 3),
        (Literal["in progress", "done"], "in progress"),
        (Literal[1, 2], 2),
        (dt.date | Literal["on receipt"], "on receipt"),
        (dt.date | Literal["on receipt"], dt.date(2027, 1, 1)),
        (list[list[Decimal | None]], [[Decimal("1.50"), None], []]),
        (dict[str, list[int]], {"a b": [1]}),
        (Card | Cash, {"kind": "cash", "last": 1}),
        (Tree, {"children": [LEAF], "colour": "blue", "other": "red"}),
    ],
)
def test_a_value_comes_back_from_avro_as_it_was(annotation, value):
    model = model_of(annotation)
    assert round_trip(model, model(x=value).model_dump(mode="json")) == {"x": value}


def test_the_schema_is_that_of_the_published_record():
    class Priced(BaseModel):
        net: Decimal = Field(max_digits=6, decimal_places=2, serialization_alias="netPrice")
        note: str | None = None

        @computed_field
        def is_free(self) -> bool:
            return not self.net

    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    assert Agent("a", Priced, publish_as="avro").published.avro.schema["fields"] == [
        {"name": "netPrice", "type": decimal},
        {"name": "note", "type": ["null", "string"], "default": None},
        {"name": "is_free", "type": "boolean"},
    ]


def test_a_json_schemas_absent_field_is_null():
    schema = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
    assert round_trip(schema, {}) == {"day": None}


@pytest.mark.parametrize(
    ("output", "said"),
    [
        (model_of(Any), "the field x: it can hold anything"),
        (model_of(dict), "the field x: it can hold anything"),
        (model_of(tuple[int, str]), "it is a tuple"),
        (model_of(list[int] | list[str]), "two kinds of array"),
        (model_of(int, Field(alias="unit-price")), "the field unit-price: a name may hold only"),
        ({"properties": {"a": {"type": "string"}}, "additionalProperties": True}, "and others"),
    ],
)
def test_a_schema_that_avro_cannot_express_is_refused(output, said):
    with pytest.raises(SetupError, match=said):
        Agent("a", output, publish_as="avro")


@pytest.mark.parametrize(("annotation", "misfit"), [(Decimal, "0.0000000001"), (int, 2**63)])
async def test_a_value_that_avro_would_change_is_corrected(annotation, misfit):
    with ScriptedModel({"x": misfit}, {"x": 1}):
        outcome = await Agent("a", model_of(annotation), publish_as="avro").run("one")
    assert (outcome.attempts, outcome.history[0].violations[0].rule) == (2, "avro")


@pytest.mark.parametrize(
    ("annotation", "default", "read"),
    [
        (str, "EUR", "EUR"),
        (int, 3, 3),
        (bool, False, False),
        (Colour, Colour.BLUE, "blue"),
        (dt.date, dt.date(1970, 1, 3), 2),
        (Decimal, Decimal("-0.000000002"), "\xfe"),
        (list[str], ["a"], ["a"]),
        (list[str], Field(default_factory=list), []),
        (Card, Card(kind="card", last=1), {"kind": "card", "last": 1}),
        (str | None, "a", None),
    ],
)
def test_a_field_with_a_default_can_be_added(annotation, default, read):
    models = (
        create_model("Record", y=(int, ...), **more) for more in ({}, {"x": (annotation, default)})
    )
    old, new = (Agent("a", each, publish_as="avro").published.avro.schema for each in models)
    assert new["fields"][1]["default"] == read
    reader, writer = (avro.schema.parse(json.dumps(each)) for each in (new, old))
    found = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
    assert found.compatibility == SchemaCompatibilityType.compatible
    fastavro.parse_schema(new)


@pytest.mark.parametrize("field", [(float, float("inf")), (list[int], Field(min_length=1))])
def test_no_default_is_given_that_is_no_json_or_that_the_field_refuses(field):
    schema = Agent("a", create_model("Record", x=field), publish_as="avro").published.avro.schema
    assert "default" not in schema["fields"][0]
