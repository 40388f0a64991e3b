"""The user's choice of a reader that learns, and the fields that it can read."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from redraft.correction.policy import is_share
from redraft_validators import SetupError
from redraft_validators.schema.paths import write_path
from redraft_validators.schema.shape import DECIMAL, Shape, allows

Kind = Literal["text", "number", "date"]

# The model name on an answer that the reader gave.
LEARNT = "learnt"
# The value of a field that is left out. Unlike null, that lets the field's default apply.
LEFT_OUT = object()
_MAX_DEPTH = 6


class Learn:
    """Learns from `examples` and from reviews where each field's value stands. It calls no model.

    Its opinion counts in the score, and is put to the model and to reviewers. With `answer_above`,
    a record that it is at least that sure of is the first draft, and may need no call.
    """

    def __init__(self, answer_above: float | None = None) -> None:
        if answer_above is not None and not is_share(answer_above):
            raise SetupError(
                f"answer_above is a chance from 0 to 1, such as 0.9, not {answer_above!r}"
            )
        self.answer_above = answer_above


class Slot(NamedTuple):
    """A leaf field of the record."""

    # The path to it, as answers spell the keys.
    keys: tuple[str, ...]
    shape: Shape
    # None if the reader cannot read it.
    kind: Kind | None
    is_required: bool

    @property
    def path(self) -> str:
        return write_path(self.keys)

    @property
    def may_lack(self) -> bool:
        return not self.is_required or allows(self.shape, "null")

    def value_in(self, record: Any, otherwise: Any = None) -> Any:
        for key in self.keys:
            record = record.get(key, otherwise) if isinstance(record, dict) else otherwise
        return record

    def put(self, record: dict[str, Any], value: Any) -> None:
        for key in self.keys[:-1]:
            record = record.setdefault(key, {})
        if value is not LEFT_OUT:
            record[self.keys[-1]] = value


def slots_of(shape: Shape, keys: tuple[str, ...] = (), is_required: bool = True) -> Iterator[Slot]:
    if len(shape) == 1 and shape[0].fields and is_required and len(keys) < _MAX_DEPTH:
        for key, field in shape[0].fields.items():
            yield from slots_of(field.shape, (*keys, key), field.required)
    else:
        yield Slot(keys, shape, _kind(shape) if keys else None, is_required)


def _kind(shape: Shape) -> Kind | None:
    forms = [form for form in shape if form.kind != "null"]
    formats = {form.format for form in forms}
    if not forms or any(form.enum is not None for form in forms):
        return None
    if DECIMAL in formats or all(form.kind in ("number", "integer") for form in forms):
        return "number"
    if any(form.kind != "string" for form in forms) or formats & {"date-time", "time", "duration"}:
        return None
    return "date" if formats == {"date"} else "text"
