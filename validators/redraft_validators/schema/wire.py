"""The schema sent to the server: keys, types and enums, with a way to escalate."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from redraft_validators.schema.shape import Form, Shape, allows

# What OpenAI's strict mode takes.
_MAX_PROPERTIES = 5000
_MAX_ENUM_VALUES = 1000
_MAX_LEVELS = 10


def wire_schema(
    shape: Shape, escalation_key: str, left_out: Collection[tuple[Form, str]] = ()
) -> tuple[dict[str, Any], bool]:
    """The wire schema, and whether strict mode takes it.

    An optional field in `left_out` is omitted when it has no value. The others are then null.
    """
    uses, levels = count_uses(shape)
    strict = (
        not any(form.kind == "any" or form.extra for form in uses)
        and sum(len(form.fields) * uses[form] for form in uses) + 2 <= _MAX_PROPERTIES
        and sum(len(form.enum or ()) * uses[form] for form in uses) <= _MAX_ENUM_VALUES
        and levels < _MAX_LEVELS
    )
    shared = [form for form, count in uses.items() if count > 1 and form.kind in _CONTAINERS]
    names = {form: f"shape{number}" for number, form in enumerate(shared, 1)}

    def options(shape: Shape) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for form in shape:
            option = {"$ref": f"#/$defs/{names[form]}"} if form in names else define(form)
            found += [] if option in found else [option]
        return found

    def either(shape: Shape, or_null: bool = False) -> dict[str, Any]:
        found = options(shape) + [{"type": "null"}] * (or_null and not allows(shape, "null"))
        if not found or {} in found:
            return {}
        return found[0] if len(found) == 1 else {"anyOf": found}

    def define(form: Form) -> dict[str, Any]:
        if form.kind == "any":
            return {}
        if form.kind == "array":
            items = tuple(item for items in (*form.prefix, form.items) for item in items)
            return {"type": "array", "items": either(items) or ({"type": "null"} if strict else {})}
        if form.kind != "object":
            return {"type": form.kind} | ({"enum": form.enum} if form.enum else {})
        # Null stands for "left out", since strict mode requires every key.
        properties, required = {}, []
        for key, field in form.fields.items():
            if (form, key) in left_out:
                properties[key] = either(tuple(each for each in field.shape if each.kind != "null"))
            else:
                properties[key] = either(field.shape, not form.must_give(field))
                required += [key] * (strict or form.must_give(field))
        return _object(
            properties,
            required,
            (either(form.extra) or True) if form.extra else False,
        )

    escalate = _object({escalation_key: {"type": "string"}}, [escalation_key], False)
    schema = _object({"record": {"anyOf": [*options(shape), escalate]}}, ["record"], False)
    if names:
        schema["$defs"] = {name: define(form) for form, name in names.items()}
    return schema, strict


def within_limits(
    shape: Shape, escalation_key: str, most_unions: int, most_optional: int
) -> dict[str, Any] | None:
    """A wire schema within these limits on unions and optional fields, if there is one."""
    optional = [
        (form, key)
        for form in count_uses(shape)[0]
        for key, field in form.fields.items()
        if not form.must_give(field) and sum(each.kind != "null" for each in field.shape) == 1
    ]
    for count in range(min(len(optional), most_optional) + 1):
        schema, _ = wire_schema(shape, escalation_key, optional[len(optional) - count :])
        if _unions_in(schema) <= most_unions:
            return schema
    return None


def _unions_in(schema: Any) -> int:
    if isinstance(schema, dict):
        return isinstance(schema.get("anyOf"), list) + sum(map(_unions_in, schema.values()))
    return sum(map(_unions_in, schema)) if isinstance(schema, list) else 0


_CONTAINERS = ("object", "array")


def _object(properties: dict[str, Any], required: list[str], extra: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": extra,
    }


def count_uses(shape: Shape) -> tuple[Counter[Form], int]:
    """How many places use each form, and how deep the forms nest."""
    uses: Counter[Form] = Counter()

    def visit(shape: Shape) -> int:
        levels = 0
        for form in shape:
            uses[form] += 1
            if uses[form] == 1 and form.kind in _CONTAINERS:
                levels = max(levels, 1 + max(map(visit, form.inner())))
        return levels

    return uses, visit(shape)
