"""An agent's output: what the model is told about it, and how an answer becomes a record."""

import copy
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from redraft_validators.answer.decode import Unreadable
from redraft_validators.answer.find import find_value
from redraft_validators.answer.mend import Mending
from redraft_validators.answer.moments import read_as_seconds
from redraft_validators.answer.unwrap import Envelope, Escalated
from redraft_validators.schema import paths
from redraft_validators.schema.describe import describe, legend
from redraft_validators.schema.json_schema import JsonSchema
from redraft_validators.schema.model import ModelSchema
from redraft_validators.schema.partial import PartialSchema
from redraft_validators.schema.published import published_schema
from redraft_validators.schema.respell import as_answer, plain_numbers, with_numbers
from redraft_validators.schema.shape import Field, allows, fits, shapes_in
from redraft_validators.schema.wire import wire_schema
from redraft_validators.violation import SetupError, Violation

_ONLY_A_PART = "this is only one part: give what it holds, with null and empty lists for the rest"


@dataclass(frozen=True, slots=True)
class Parsed:
    """The answer meets the schema. `record` is for checks, `data` is the JSON to publish."""

    record: Any
    data: Any


@dataclass(frozen=True, slots=True)
class Rejected:
    """The answer must be corrected. `data` is its JSON value, or None if it has none."""

    violations: tuple[Violation, ...]
    data: Any


class Output:
    """A pydantic model class or a JSON Schema, ready to read answers. Safe to share."""

    def __init__(self, spec: type[BaseModel] | dict[str, Any]) -> None:
        self._schema: ModelSchema | JsonSchema
        if isinstance(spec, dict):
            self._schema = JsonSchema(spec)
        elif isinstance(spec, type) and issubclass(spec, BaseModel) and spec is not BaseModel:
            self._schema = ModelSchema(spec)
        else:
            raise SetupError(
                f"output is {_one_line(spec)}: give a pydantic model class or a JSON Schema dict "
                "(for a list, RootModel[list[Item]])"
            )
        self._spec = spec
        self._reader: ModelSchema | JsonSchema | PartialSchema = self._schema
        self.json_schema = self._schema.json_schema
        self.shape = self._schema.shape
        if not self.shape:
            raise SetupError("no value fits the schema: make its types and enums agree")
        self.name = re.sub(r"[^a-zA-Z0-9_-]+", "_", self._schema.title).strip("_")[:64] or "record"
        self._notes = self._schema.notes
        self._describe()

    def _describe(self) -> None:
        self._envelope = Envelope(self.shape, self.name)
        self.escalation_key = self._envelope.escalation_key
        self.description = describe(self.shape, self._notes)
        self.legend = legend(self.shape)
        self.has_optional_fields = any(
            not form.must_give(field) or allows(field.shape, "null")
            for shape in shapes_in(self.shape)
            for form in shape
            for field in form.fields.values()
        )
        self.wire_schema, self.strict = wire_schema(self.shape, self.escalation_key)
        self.runs_user_code = self._reader.runs_user_code

    def partial(self) -> "Output":
        """The same keys and types with nothing required, for one part of a document."""
        part = copy.copy(self)
        part._reader = PartialSchema(self.shape)
        part.shape, part._notes = part._reader.shape, type(self._notes)()
        part._describe()
        return part

    @property
    def fields(self) -> Mapping[str, Field]:
        """By the keys that answers use. There are none unless the record is one kind of object."""
        return self.shape[0].fields if len(self.shape) == 1 else {}

    def only(self, keys: Collection[str]) -> "Output":
        """The same, with only these of its `fields`. It describes them, and judges no record."""
        part, [form] = copy.copy(self), self.shape
        fields = {key: each for key, each in form.fields.items() if key in keys}
        spellings = {name: each for name, each in form.spellings.items() if each.key in keys}
        part.shape = (replace(form, fields=fields, spellings=spellings, extra=()),)
        part._reader = PartialSchema(part.shape)
        part._describe()
        return part

    def with_values(
        self, answer: str, is_wrapped: bool, keys: Collection[str], others: Mapping[str, Any]
    ) -> tuple[str, bool]:
        """Complete an answer for only `keys` with `others`. Returns it, and whether it is wrapped.

        An answer that holds no object is left as it is, for `read` to say why.
        """
        envelope, [form] = self._envelope, self.shape
        with suppress(Unreadable):
            value = find_value(answer, envelope.keys, envelope.lists, envelope.holds_record)
            if isinstance(value := envelope.unwrap(value, is_wrapped=is_wrapped), dict):
                # A key that is no field stays, so that `read` can tell a misspelt one.
                is_strict = not (form.extra or self._schema.keeps_unknown_keys)
                own = {
                    name: each
                    for name, each in value.items()
                    if (form.spellings[name].key in keys if name in form.spellings else is_strict)
                }
                whole = {"record": plain_numbers({**others, **own})}
                return json.dumps(whole, ensure_ascii=False), True
        return answer, is_wrapped

    def keys_of(self, steps: paths.Steps) -> paths.Steps:
        """The same path, with each field under the key that answers give it."""
        keys, shape = [], self.shape
        for step in steps:
            fields = (
                form.spellings[step]
                for form in shape
                if isinstance(step, str) and step in form.spellings
            )
            keys.append(next((field.key for field in fields), step))
            shape = paths.below(shape, step)
        return tuple(keys)

    def read(
        self, answer: str, document: str, is_wrapped: bool = False
    ) -> Parsed | Rejected | Escalated:
        """Judge an answer. Only an exception from the user's own validators escapes.

        `is_wrapped` says that the model was asked to reply `{"record": ...}`.
        """
        envelope = self._envelope
        mending = Mending(document, keeps_unknown_keys=self._schema.keeps_unknown_keys)
        try:
            value = find_value(answer, envelope.keys, envelope.lists, envelope.holds_record)
            value = envelope.unwrap(value, is_wrapped=is_wrapped)
            if isinstance(value, Escalated) and isinstance(self._reader, PartialSchema):
                return Rejected((Violation("", _ONLY_A_PART, "escalated"),), None)
            if isinstance(value, Escalated):
                return value
            value = mending.mend(value, self.shape)
        except Unreadable as fault:
            return Rejected((Violation("", str(fault), fault.rule),), None)

        result = self._validate(value, document, mending)
        if isinstance(result, list):
            refused = result
        else:
            refused = list(read_as_seconds(result[0], mending.numbers)) if mending.numbers else []
        # Where the schema itself refuses a key, that says enough.
        blamed = {violation.field for violation in refused}
        misnamed = [violation for violation in mending.misnamed if violation.field not in blamed]
        violations = mending.violations + refused + misnamed
        if isinstance(result, tuple) and not violations:
            return Parsed(*result)
        return Rejected(tuple({(v.field, v.message): v for v in violations}.values()), value)

    def as_given(self, answer: str, document: str, is_wrapped: bool) -> Any:
        """The value in an answer that has met the schema, before any validator changed it."""
        envelope = self._envelope
        value = find_value(answer, envelope.keys, envelope.lists, envelope.holds_record)
        mending = Mending(document, keeps_unknown_keys=self._schema.keeps_unknown_keys)
        given = mending.mend(envelope.unwrap(value, is_wrapped=is_wrapped), self.shape)
        return plain_numbers(given)

    def _validate(
        self, value: Any, document: str, mending: Mending
    ) -> tuple[Any, Any] | list[Violation]:
        result = self._reader.validate(value, document)
        if isinstance(result, list) and isinstance(self._reader, JsonSchema):
            blamed = {violation.field for violation in result}
            for other in self._reader.other_readings(
                value, blamed, mending.defaults, mending.nulls
            ):
                found = self._reader.validate(other, document)
                if isinstance(found, tuple):
                    return found
                result = found if len(found) < len(result) else result
        return result

    def load(self, data: Any, document: str) -> Any:
        """The record that `Parsed.data` came from. The model's validators run again.

        Raises ValueError if the data no longer meets the schema.
        """
        if isinstance(self._schema, JsonSchema):
            return data
        answer = as_answer(self.shape, data, published=True)
        result = self._schema.validate(answer, document)
        if isinstance(result, tuple):
            return result[0]
        # pydantic publishes a default that breaks its field's rules, and then refuses to read it.
        with suppress(LookupError, TypeError, ValueError):
            blamed = {paths.read_path(violation.field) for violation in result}
            again = self._schema.validate(paths.without(answer, blamed), document)
            if isinstance(again, tuple) and again[1] == data:
                return again[0]
        faults = ", ".join(f"{self.label(v.field)} ({v.rule})" for v in result[:5])
        raise ValueError(f"a stored {self.name} does not meet its schema: {faults}")

    def has_made(self, record: Any) -> bool:
        """Whether it is an instance of this very model."""
        return type(record) is self._spec

    def dump(self, record: Any) -> Any:
        """An example record as the model should write it."""
        try:
            data = self._schema.to_json(record)
        except ValueError:
            raise SetupError(f"the example {_one_line(record)} is not JSON: use a dict") from None
        data = as_answer(self.shape, data, published=isinstance(record, BaseModel))
        data = with_numbers(self.shape, data)
        if not fits(self.shape, data, depth=64):
            fields = "; ".join(line.strip(" -") for line in self.description.splitlines())
            raise SetupError(
                f"the example {_one_line(record)} does not fit {self.name}: give it {fields[:300]}"
            )
        return plain_numbers(data)

    def published(self, *, can_grow: bool = False) -> dict[str, Any]:
        """The JSON Schema of `Parsed.data`. A schema that was given as one is left as it is."""
        if isinstance(self._spec, dict):
            return dict(self.json_schema)
        return published_schema(self._spec, can_grow=can_grow)

    def label(self, path: str) -> str:
        """A metrics label for a path, drawn from the schema alone."""
        return paths.label(self.shape, path)

    def value_at(self, data: Any, path: str) -> Any:
        """The JSON value at a path of Python names or aliases; None if there is none."""
        return paths.value_at(self.shape, data, path)


def _one_line(value: object) -> str:
    return " ".join(repr(value).split())[:120]
