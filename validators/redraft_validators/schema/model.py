"""Records described by a pydantic model."""

import json
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, ValidationError
from pydantic_core import ErrorDetails, PydanticSerializationError, to_jsonable_python

from redraft_validators.schema.flatten import flatten
from redraft_validators.schema.generate import ShapeGenerator, runs_user_code
from redraft_validators.schema.paths import write_path
from redraft_validators.schema.records import SECRETS
from redraft_validators.schema.shape import ANY, form_for
from redraft_validators.violation import SetupError, Violation

# What pydantic writes in place of a secret.
_STARS = "**********"


class ModelSchema:
    keeps_unknown_keys = False

    def __init__(self, model: type[BaseModel]) -> None:
        generator = ShapeGenerator()
        try:
            model.model_rebuild()
            schema = generator.generate(model.__pydantic_core_schema__)
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            raise SetupError(
                f"{model.__name__} cannot be read from JSON: {error.message.splitlines()[0]}. "
                "Define every type it names, and use types that have a JSON form"
            ) from None
        self._model = model
        self._by_name = generator.needs_names or None
        self.json_schema = schema
        self.title = model.__name__
        self.shape, self.notes = flatten(schema, fill_defaults=False)
        self.runs_user_code = runs_user_code(model.__pydantic_core_schema__)

    def validate(self, value: Any, document: str) -> tuple[Any, Any] | list[Violation]:
        try:
            # From JSON text, since strict models take dates and tuples in no other way.
            record = self._model.model_validate_json(
                json.dumps(value), context={"document": document}, by_name=self._by_name
            )
        except ValidationError as failure:
            errors = failure.errors(include_url=False, include_context=False, include_input=False)
            return [self._violation(error, value) for error in errors]
        data = self._dump(record, document)
        try:
            text = json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
        except ValueError:
            message = "these values give a result that JSON cannot hold, such as NaN or infinity"
            return [Violation("", message, "finite_number", value=value)]
        if _STARS.encode() in text:
            data = _unmasked(data, record.model_dump(by_alias=True, warnings=False))
        return record, data

    def _dump(self, record: BaseModel, document: str) -> Any:
        try:
            return record.model_dump(mode="json", by_alias=True, warnings="error")
        except PydanticSerializationError:
            data = record.model_dump(mode="json", by_alias=True, warnings=False)
        # A validator or a default gave a value of another type. `0` for a Decimal does no harm,
        # but a list for a string must not be published.
        try:
            self._model.model_validate_json(
                json.dumps(data), context={"document": document}, by_name=True, strict=False
            )
        except ValidationError as failure:
            errors = [e for e in failure.errors() if e["type"].endswith(("_type", "_parsing"))]
            if errors:
                field = ".".join(map(str, errors[0]["loc"]))
                raise TypeError(f"a validator gave {field} a value of another type") from None
        return data

    def to_json(self, record: Any) -> Any:
        if isinstance(record, BaseModel):
            data = record.model_dump(mode="json", by_alias=True, round_trip=True)
            return _unmasked(data, record.model_dump(by_alias=True, round_trip=True))
        return _unmasked(to_jsonable_python(record, by_alias=True), record)

    def _violation(self, error: ErrorDetails, value: Any) -> Violation:
        """pydantic's location also names union members, which are no part of the answer."""
        steps: list[str | int] = []
        shape, location = self.shape, list(error["loc"])
        while location:
            if location == ["[key]"]:
                key = steps[-1] if steps else None
                return Violation(
                    write_path(steps), f"bad key: {error['msg']}", error["type"], value=key
                )
            if sum(form.kind != "null" for form in shape) > 1 and isinstance(location[0], str):
                del location[0]
            if not location:
                break
            step, form = location.pop(0), form_for(shape, value)
            if isinstance(value, list) and isinstance(step, int):
                value, shape = (value[step] if step < len(value) else None), form.item(step)
            elif isinstance(value, dict):
                field = form.spellings.get(step := str(step))
                if field and step not in value:
                    step = field.key
                if step not in value and location:
                    continue
                value, shape = value.get(step), field.shape if field else form.extra or ANY
            else:
                continue
            steps.append(step)
        message = error["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
        return Violation(write_path(steps), message, error["type"], value=value)


def _unmasked(data: Any, python: Any) -> Any:
    """JSON `data` with the values of its secrets, which `python`, the same record, still holds."""
    if data == _STARS and isinstance(python, SECRETS):
        return to_jsonable_python(python.get_secret_value())
    if isinstance(data, dict) and isinstance(python, dict) and len(data) == len(python):
        return dict(zip(data, map(_unmasked, data.values(), python.values()), strict=True))
    if isinstance(data, list) and isinstance(python, Collection) and len(data) == len(python):
        return list(map(_unmasked, data, python))
    return data
