"""The JSON Schema of a record as it is published, which may differ from what a model writes."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

# Extension keywords, for what JSON Schema cannot say.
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
        if schema["type"] == "model" and not schema.get("root_model"):
            own = self.resolve_ref_schema(found)
            model = schema["cls"]
            written = sum(not each.exclude for each in model.model_fields.values())
            # A field that the schema skips is written all the same.
            if len(own.get("properties", ())) == written + len(model.model_computed_fields):
                own.setdefault("additionalProperties", False)
        return found


def published_schema(model: type[BaseModel], *, can_grow: bool = False) -> dict[str, Any]:
    can_close = can_grow and not _may_write_other_keys(model.__pydantic_core_schema__)
    generator = _Growing if can_close else _Generator
    return model.model_json_schema(mode="serialization", schema_generator=generator)


def _may_write_other_keys(node: Any, has_serializer: bool = False) -> bool:
    """Whether a serializer is set on a model, or on anything that holds one."""
    if isinstance(node, dict):
        has_serializer |= "serialization" in node
        if has_serializer and node.get("type") in ("model", "definition-ref"):
            return True
        node = list(node.values())
    is_nested = isinstance(node, list | tuple)
    return is_nested and any(_may_write_other_keys(each, has_serializer) for each in node)
