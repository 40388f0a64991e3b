"""The JSON Schema that is registered must accept what is published."""

from typing import Annotated

import jsonschema
import pytest
from pydantic import (
    BaseModel,
    PlainSerializer,
    RootModel,
    SerializeAsAny,
    create_model,
    model_serializer,
)
from pydantic.json_schema import SkipJsonSchema

from redraft_validators.schema.published import published_schema


class Line(BaseModel):
    name: str = "a"


class Priced(Line):
    price: int = 1


class Stamped(Line):
    @model_serializer(mode="wrap")
    def stamp(self, handler):
        return handler(self) | {"version": 1}


@pytest.mark.parametrize(
    "field",
    [
        (SkipJsonSchema[str], "v1"),
        (SerializeAsAny[Line], Priced()),
        (list[SerializeAsAny[Line]], [Priced()]),
        (Annotated[Line, PlainSerializer(lambda line: {"name": "a", "more": 1})], Line()),
        (RootModel[Stamped], RootModel[Stamped](Stamped())),
    ],
)
def test_an_object_that_writes_other_keys_is_not_closed(field):
    model = create_model("Bill", x=field, y=(Line, Line()))
    jsonschema.validate(model().model_dump(mode="json"), published_schema(model, can_grow=True))
