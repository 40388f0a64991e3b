"""The JSON Schema of a record as it is published, which may differ from what a model writes."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

# What JSON Schema has no word for.
DECIMAL = "x-decimal"
NAIVE = "x-naive"


class _Generator(GenerateJsonSchema):
    def field_is_required(self, field: Any, total: bool) -> bool:
        """A model writes every field, even one with a default."""
        return field["type"] != "typed-dict-field" or super().field_is_required(field, total)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        digits = [schema.get("max_digits"), schema.get("decimal_places")]
        return {"type": "string", DECIMAL: digits}

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        is_naive = schema.get("tz_constraint") == "naive"
        return super().datetime_schema(schema) | ({NAIVE: True} if is_naive else {})

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


class _Growing(_Generator):
    """A registry lets a field be added only to a closed object, and only if it is not required."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return GenerateJsonSchema.field_is_required(self, field, total)

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        found = super().generate_inner(schema)
        if schema["type"] == "model":
            own = self.resolve_ref_schema(found)
            # Its own serializer may write other keys than its fields.
            if "properties" in own and "serialization" not in schema:
                own.setdefault("additionalProperties", False)
        return found


def published_schema(model: type[BaseModel], *, can_grow: bool = False) -> dict[str, Any]:
    generator = _Growing if can_grow else _Generator
    return model.model_json_schema(mode="serialization", schema_generator=generator)
