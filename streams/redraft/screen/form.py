"""A schema as a form, and a record as the text in that form and back.

Every value is text in the browser, since JavaScript's numbers would lose digits.
"""

import functools
import json
import re
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

from redraft.correction.prompt import compact
from redraft.learning.fields import Leaf, leaves
from redraft_validators import Violation
from redraft_validators.labels import agrees, readings
from redraft_validators.schema.paths import Steps, write_path
from redraft_validators.schema.shape import ANY, DECIMAL, Form, Shape, allows

_MAX_DEPTH = 6
# Text in these forms means one thing in any locale.
_PLAIN = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?|\d{4}-\d\d-\d\d")
# Except a number such as 1.280, where much of Europe reads the point as a thousands mark.
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
# Letters that are taken for digits, next to a digit.
_MISTYPED = re.compile(r"\d[OoIlSBZ]+(?![^\W\d])|(?<![^\W\d])[OoIlSBZ]+\d")
# A word beside a number is its currency or its unit. A lone letter may be a slip.
_STRAY = re.compile(r"(?<![^\W\d])[^\W\d](?![^\W\d])")
# A two-digit year is taken to be at most this many years ahead.
_YEARS_AHEAD = 20
_ABSENT = object()


def _kind(shape: Shape, depth: int) -> tuple[str, Form]:
    """The control for a shape. One that fits no single control is edited as JSON."""
    forms = [form for form in shape if form.kind != "null"]
    if not forms:
        return "json", Form("any")
    first, kinds = forms[0], {form.kind for form in forms}
    if all(form.enum is not None or form.kind == "boolean" for form in forms):
        return "choice", first
    if kinds <= {"number", "integer"} or any(form.format == DECIMAL for form in forms):
        return "number", first
    if kinds == {"string"}:
        return "date" if first.format == "date" else "text", first
    if len(forms) == 1 and depth < _MAX_DEPTH:
        if first.kind == "object" and first.fields:
            return "object", first
        if first.kind == "array" and not first.prefix:
            return "list", first
    return "json", first


def _choices(shape: Shape) -> list[Any]:
    own = (form.enum or [True, False] for form in shape if form.kind != "null")
    return [value for values in own for value in values if value is not None]


def describe(shape: Shape, depth: int = 0) -> dict[str, Any]:
    kind, form = _kind(shape, depth)
    spec: dict[str, Any] = {"kind": kind, "nullable": allows(shape, "null")}
    if kind == "choice":
        spec["choices"] = [[compact(each), str(each)] for each in _choices(shape)]
    elif kind == "list":
        spec["item"] = describe(form.item(0), depth + 1)
    elif kind == "object":
        spec["fields"] = [
            {"key": key, "about": field.description, **describe(field.shape, depth + 1)}
            for key, field in form.fields.items()
        ]
    return spec


def as_text(
    shape: Shape,
    value: Any,
    *,
    is_valid: bool = True,
    number: Callable[[Any], str] = str,
    depth: int = 0,
) -> Any:
    """A draft that broke the schema keeps only what the form can show of it."""
    inner_text = functools.partial(as_text, is_valid=is_valid, number=number, depth=depth + 1)
    kind, form = _kind(shape, depth)
    if value is None:
        return None
    if kind == "list":
        items = value if isinstance(value, list) else []
        return [inner_text(form.item(0), each) for each in items]
    if kind == "number":
        return number(value)
    if kind != "object":
        return (
            value if isinstance(value, str) and kind not in ("choice", "json") else compact(value)
        )
    shown = {}
    for key, inner in value.items() if isinstance(value, dict) else ():
        if field := form.spellings.get(key):
            shown[field.key] = inner_text(field.shape, inner)
        elif form.extra or is_valid:
            shown[key] = compact(inner)
    return shown


class Typed:
    """What a person typed, as a record. `unclear` has the values that could not be read."""

    def __init__(self, shape: Shape, texts: Any, locale: str | None, draft: Any) -> None:
        self._drafted = {str(leaf.value) for leaf in leaves(draft, shape)}
        self.unclear: list[Violation] = []
        # By path, what each unclear value may mean.
        self.readings: dict[str, list[str]] = {}
        self._refused: list[str] = []
        self._locale = locale
        record = self._value(shape, texts, ())
        self.record = {} if record is _ABSENT else record
        # Sent back to the form, so each text must give the same value when it is read again.
        self.texts = as_text(shape, self.record, number=self._plainly)

    def _value(self, shape: Shape, given: Any, steps: Steps) -> Any:
        kind, form = _kind(shape, len(steps))
        if given is None:
            return None if allows(shape, "null") else _ABSENT
        if kind == "object" and isinstance(given, dict):
            return dict(self._fields(form, given, steps))
        if kind == "list" and isinstance(given, list):
            items = (self._value(form.item(0), v, (*steps, at)) for at, v in enumerate(given))
            return [None if each is _ABSENT else each for each in items]
        if kind == "text" or not isinstance(given, str):
            return given
        if kind in ("choice", "json"):
            try:
                return json.loads(given)
            except (ValueError, RecursionError):
                return self._refuse(steps, "is not JSON", given)
        text = given.strip()
        if _PLAIN.fullmatch(text) and not self._is_ambiguous(text):
            is_exact = kind == "date" or any(each.format == DECIMAL for each in shape)
            return text if is_exact else _number(text)
        if _MISTYPED.search(text):
            return self._refuse(steps, f"is no {kind}: it has a letter among its digits", given)
        meant = readings(text, shape, self._locale)
        meant = _likely_days(meant) if kind == "date" else meant
        if len(meant) == 1 and not (kind == "number" and _STRAY.search(text)):
            return meant[0]
        likely = self.readings[write_path(steps)] = [self._plainly(each) for each in meant[:3]]
        return self._refuse(
            steps, f"could be {' or '.join(likely)}" if meant else f"is no {kind}", given
        )

    def _is_ambiguous(self, text: str) -> bool:
        return bool(_THOUSANDS.fullmatch(text)) and text not in self._drafted

    def _plainly(self, value: Any) -> str:
        is_open = self._is_ambiguous(str(value)) and value not in self._refused
        return f"{value}{'0' * is_open}"

    def _fields(self, form: Form, given: dict[str, Any], steps: Steps) -> Iterator[tuple[str, Any]]:
        for key, field in form.fields.items():
            # What the draft left out stays out, unless the schema requires it.
            if key in given or field.required:
                value = self._value(field.shape, given.get(key), (*steps, key))
                if value is not _ABSENT:
                    yield key, value
        for key, text in given.items():
            if key not in form.fields and text is not None:
                yield key, self._value(ANY, text, (*steps, key))

    def _refuse(self, steps: Steps, why: str, given: str) -> str:
        self._refused.append(given)
        self.unclear.append(Violation(write_path(steps), why, "unclear"))
        return given


def changes(shape: Shape, given: Any, published: Any) -> dict[str, str]:
    """By path, the values that a default or a validator would change before publishing."""
    shown = {leaf.path: leaf for leaf in leaves(given, shape)}
    found = {}
    for leaf in leaves(published, shape):
        old = shown[leaf.path].value if leaf.path in shown else None
        if isinstance(leaf.value, list):
            if len(leaf.value) < len(old if isinstance(old, list) else ()):
                found[leaf.path] = f"{len(leaf.value)} of these items"
        elif leaf.value is None and old is not None:
            found[leaf.path] = "nothing"
        elif leaf.value not in (old, {}) and not _is_same_number(leaf, old):
            found[leaf.path] = compact(leaf.value)
    return found


def _is_same_number(leaf: Leaf, old: Any) -> bool:
    return _kind(leaf.shape, 0)[0] == "number" and agrees(leaf.value, old, leaf.shape)


def _likely_days(days: list[str]) -> list[str]:
    """One century for each reading, and the nearest to today first."""
    today, by_digits = date.today(), {}
    for day in sorted(days):
        if day[2:] not in by_digits or int(day[:4]) <= today.year + _YEARS_AHEAD:
            by_digits[day[2:]] = day
    return sorted(by_digits.values(), key=lambda day: abs(date.fromisoformat(day) - today))


def _number(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
