"""A schema's keys, types and enums, free of references and combinators.

The prompt, the wire schema, mending and paths all work from this one view. It may allow more
than the schema does; the schema itself has the last word.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any


@dataclass(eq=False, slots=True)
class Form:
    """One kind of value: a JSON type, or "any". Recursive schemas make cycles of these."""

    kind: str
    title: str = ""
    description: str = ""
    format: str = ""
    enum: list[Any] | None = None
    # What the enum's values stand for, where the schema says.
    meanings: list[tuple[Any, str]] = field(default_factory=list)
    fields: dict[str, "Field"] = field(default_factory=dict)
    # Fields by every name that they go by: key, Python name, other aliases.
    spellings: dict[str, "Field"] = field(default_factory=dict)
    # The keys that tell this object from the other members of a union.
    tags: set[str] = field(default_factory=set)
    # Keys beside its fields that lose nothing: a path's first step, or a value that is computed.
    also_reads: tuple[str, ...] = ()
    # Whether the user's own code sees every key, and so may read one that is no field.
    has_own_reader: bool = False
    key_format: str = ""
    # The shape under keys that the schema does not list; empty if it has no such keys.
    extra: "Shape" = ()
    prefix: tuple["Shape", ...] = ()
    items: "Shape" = ()

    def item(self, index: int) -> "Shape":
        return self.prefix[index] if index < len(self.prefix) else self.items or ANY

    def must_give(self, field: "Field") -> bool:
        """Whether the model is asked for this field always. A default cannot stand in for a tag."""
        return field.required or field.key in self.tags

    def inner(self) -> tuple["Shape", ...]:
        fields = (field.shape for field in self.fields.values())
        return (*fields, self.extra, *self.prefix, self.items)


# The formats that mark a pydantic field as a Decimal or a float.
DECIMAL = "python-decimal"
FLOAT = "python-float"

Shape = tuple[Form, ...]
ANY: Shape = (Form("any"),)


@dataclass(frozen=True, slots=True)
class Field:
    key: str
    shape: Shape
    required: bool
    description: str
    # The key in a published record, then the Python name and other aliases.
    names: tuple[str, ...]
    # As JSON text. None if there is none, or if the schema's own validator fills it in.
    default: str | None


_KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    Decimal: "number",
    type(None): "null",
}


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "any")


def allows(shape: Shape, kind: str) -> bool:
    for form in shape:
        if form.kind in (kind, "any") or (form.kind == "number" and kind == "integer"):
            return True
    return False


def shapes_in(shape: Shape) -> list[Shape]:
    """The shape itself, and every shape inside it."""
    shapes, seen = [shape], set[Form]()
    for each in shapes:
        shapes += [inner for form in each if form not in seen for inner in form.inner() if inner]
        seen.update(each)
    return shapes


def form_for(shape: Shape, value: Any) -> Form:
    """The alternative that a list or object is most likely meant to be."""
    kind = kind_of(value)
    forms = [form for form in shape if form.kind in (kind, "any")]
    if len(forms) < 2 or kind not in ("array", "object"):
        return forms[0] if forms else ANY[0]
    if kind == "array":
        return max(forms, key=lambda form: sum(allows(form.item(0), kind_of(v)) for v in value))
    return max(forms, key=lambda form: _likeness(form, value))


def _likeness(form: Form, value: dict[str, Any]) -> tuple[int, int, int, int]:
    known = [(form.spellings[key].shape, v) for key, v in value.items() if key in form.spellings]
    wrong_tags = sum(
        len(shape) == 1 and shape[0].enum is not None and item not in shape[0].enum
        for shape, item in known
    )
    missing = sum(field.required and key not in value for key, field in form.fields.items())
    return -wrong_tags, len(known), -missing, sum(allows(shape, kind_of(v)) for shape, v in known)


def fits(shape: Shape, value: Any, depth: int = 8) -> bool:
    """Whether `value` has the shape's keys and types, down to `depth` levels."""
    if not allows(shape, kind_of(value)):
        return False
    if depth == 0 or not isinstance(value, dict | list):
        return True
    form = form_for(shape, value)
    if form.kind == "any":
        return True
    if isinstance(value, list):
        return all(fits(form.item(at), item, depth - 1) for at, item in enumerate(value))
    for key, item in value.items():
        known = form.spellings.get(key)
        if known and item is None and not known.required:
            continue
        if not fits(known.shape if known else form.extra, item, depth - 1):
            return False
    return all(key in value for key, field in form.fields.items() if field.required)
