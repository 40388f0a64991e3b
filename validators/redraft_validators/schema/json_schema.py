"""Records described by a JSON Schema."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from redraft_validators.schema.flatten import draft_of, flatten
from redraft_validators.schema.given import allow_nulls, as_schema
from redraft_validators.schema.paths import Steps, value_at, without, write_path
from redraft_validators.schema.shape import allows, kind_of
from redraft_validators.violation import SetupError, Violation

# Formats that some older draft lacks. Whoever names one under that draft still means it.
_LATER_FORMATS = (
    "uuid", "duration", "date", "time", "regex", "idn-email", "idn-hostname", "iri",
    "iri-reference", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer",
)  # fmt: skip


class JsonSchema:
    runs_user_code = False
    keeps_unknown_keys = True

    def __init__(self, given: dict[str, Any]) -> None:
        self.json_schema = schema = as_schema(given)
        # Only a valid schema can be walked, so it is compiled both before and after the rewrite.
        _compile(schema)
        allow_nulls(schema, draft_of(schema))
        self._validator = _compile(schema)
        self.title = str(schema.get("title", ""))
        self.shape, self.notes = flatten(schema, fill_defaults=True)
        self._is_container = all(form.kind in ("object", "array", "null") for form in self.shape)

    def validate(self, value: Any, document: str) -> tuple[Any, Any] | list[Violation]:
        if not self._validator.is_valid(value):
            return [
                Violation(path, message, rule, value=value_at(self.shape, value, path))
                for error in self._validator.iter_errors(value)
                for path, message, rule in _explain(error)
            ]
        # A schema that lists properties and names no type means an object, but passes "sorry".
        if self._is_container and not allows(self.shape, kind_of(value)):
            return [Violation("", f"the record must be a JSON {self.shape[0].kind}", "type")]
        # Two copies, so that a check which edits its record cannot change what is published.
        return json.loads(json.dumps(value)), value

    def other_readings(
        self, value: Any, blamed: set[str], defaults: Sequence[Steps], nulls: Sequence[Steps]
    ) -> Iterator[Any]:
        """What else a refused answer's nulls may mean, since the model had to give every key.

        A default may break its own rules, and a rule may ask for a key to be absent.
        """
        broken = [steps for steps in defaults if write_path(steps) in blamed]
        for left_out in dict.fromkeys(map(tuple, (broken, defaults, [*defaults, *nulls]))):
            if left_out:
                yield without(value, left_out)

    def to_json(self, record: Any) -> Any:
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(record, by_alias=True)


def _compile(schema: dict[str, Any]) -> Any:
    import jsonschema_rs

    text = json.dumps(schema)
    formats = {
        name: jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid
        for name in _LATER_FORMATS
        if '"$schema"' in text and f'"format": "{name}"' in text
    }
    try:
        return jsonschema_rs.validator_for(
            schema, formats=formats, validate_formats=True, offline=True, mask="the value"
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        place = write_path(getattr(error, "instance_path", ()))
        raise SetupError(
            f"the JSON Schema is not valid{place and ' at ' + place}: "
            f"{str(error).splitlines()[0]}. Use draft 4 to 2020-12, named in $schema, "
            "with every $ref defined in the schema itself"
        ) from None


def _explain(error: Any) -> Iterator[tuple[str, str, str]]:
    steps, rule, details = error.instance_path, error.kind.name, error.kind.as_dict()
    if rule == "required":
        yield write_path([*steps, details["property"]]), "is required", rule
    elif rule in ("additionalProperties", "unevaluatedProperties"):
        for key in details["unexpected"]:
            yield write_path([*steps, key]), "is not a field; leave it out", rule
    elif rule == "enum":
        options = ", ".join(json.dumps(value, ensure_ascii=False) for value in details["options"])
        yield write_path(steps), f"must be one of {options}", rule
    elif rule in ("anyOf", "oneOf") and (branches := details.get("context")) and all(branches):
        # "Fits none of the schemas" is no help; say what is wrong with the nearest one.
        nearest = min(branches, key=lambda errors: _distance(errors, len(steps)))
        if _distance(nearest, len(steps))[0]:
            messages = dict.fromkeys(m for errors in branches for _, m, _ in _explain(errors[0]))
            yield write_path(steps), "; or ".join(messages), rule
        else:
            for inner in nearest:
                yield from _explain(inner)
    elif rule == "format" and details["format"] == "date":
        yield write_path(steps), "must be a real date, written YYYY-MM-DD", rule
    else:
        yield write_path(steps), error.message, rule


def _distance(errors: list[Any], depth: int) -> tuple[bool, int, int]:
    tags = [len(e.instance_path) for e in errors if e.kind.name in ("const", "enum")]
    kinds = [len(e.instance_path) for e in errors if e.kind.name == "type"]
    return depth in kinds + tags, tags.count(depth + 1), len(errors)
