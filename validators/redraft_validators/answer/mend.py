"""Lossless mends that need the schema, and the values that no schema should let through."""

import json
import re
from decimal import Decimal
from typing import Any

from redraft_validators.answer import elision, moments
from redraft_validators.answer.backslashes import Backslashes
from redraft_validators.answer.decode import Unreadable, decode_nested, is_same
from redraft_validators.answer.find import MAX_DEPTH, TOO_DEEP
from redraft_validators.answer.names import is_akin, is_respelt
from redraft_validators.schema.describe import FORMATS
from redraft_validators.schema.paths import Steps, write_path
from redraft_validators.schema.shape import ANY, DECIMAL, FLOAT, Form, Shape, allows, form_for
from redraft_validators.violation import Violation

_SUSPECT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_FINITE = re.compile(r"\s*+[+-]?(?:s?nan|inf|infinity|[\d._]++e[+-]?\d{3,}+)\s*+", re.I)
_NUMERAL = re.compile(r"\s*+[+-]?[\d._]++(?:e[+-]?\d++)?\s*+", re.I)
_EMPTY: tuple[Any, ...] = (None, "", [], {})
# Each unknown key is compared with each unfilled field.
_MAX_UNKNOWN_KEYS = 1000


class Mending:
    """One pass over a decoded answer. It gives plain JSON, and notes what it saw on the way."""

    def __init__(self, document: str, *, keeps_unknown_keys: bool) -> None:
        self.violations: list[Violation] = []
        # Keys whose values would be dropped, or published under a name that nobody reads.
        self.misnamed: list[Violation] = []
        # Optional fields that were answered with null: those that got a default, and the others.
        self.defaults: list[Steps] = []
        self.nulls: list[Steps] = []
        # Numbers where a date, time or duration belongs, each with its path and that format.
        self.numbers: list[tuple[Steps, str, Any]] = []
        self._document = document
        self._keeps_unknown_keys = keeps_unknown_keys
        self._unknown_keys = 0
        self._controls: set[str] | None = None
        self._backslashes = Backslashes(document)
        self._quoted: set[str] = set()

    def mend(self, value: Any, shape: Shape, steps: Steps = ()) -> Any:
        if isinstance(value, str):
            value = decode_nested(value, shape)
        if not isinstance(value, dict | list):
            return self._scalar(value, shape, steps)
        if len(steps) >= MAX_DEPTH:
            raise Unreadable(TOO_DEEP, "too_deep")
        form = form_for(shape, value)
        if isinstance(value, dict):
            return self._object(value, form, steps)
        if value and elision.is_stand_in(value[-1]) and not self._is_quoted(value[-1]):
            raise Unreadable(elision.FEEDBACK, "incomplete")
        return [self.mend(item, form.item(at), (*steps, at)) for at, item in enumerate(value)]

    def _is_quoted(self, text: str) -> bool:
        if text not in self._quoted and text in self._document:
            self._quoted.add(text)
        return text in self._quoted

    def _object(self, value: dict[str, Any], form: Form, steps: Steps) -> dict[str, Any]:
        mended, unknown = {}, []
        given: dict[str, Any] = {}
        for key, item in value.items():
            field = form.spellings.get(key)
            if field is None:
                key = self._text(key, ANY, steps)
                mended[key] = self.mend(item, form.extra or ANY, (*steps, key))
                unknown.append(key)
                continue
            here = (*steps, field.key)
            if field.key in given:
                if not is_same(item, given[field.key]):
                    raise Unreadable(f"{write_path(here)} is given under two names; give it once")
                continue
            given[field.key] = item
            if item is not None or field.required:
                mended[field.key] = self.mend(item, field.shape, here)
            elif allows(field.shape, "null"):
                mended[field.key] = None
                self.nulls.append(here)
            elif field.default is not None:
                mended[field.key] = json.loads(field.default)
                self.defaults.append(here)
        for key in unknown:
            if form.key_format in moments.KINDS and _NUMERAL.fullmatch(key):
                message = f"the key must be a {FORMATS[form.key_format]}, not a number"
                self._refuse((*steps, key), message, "number_as_moment", key)
            elif form.fields and mended[key] not in _EMPTY and key not in form.also_reads:
                self._place(key, mended[key], given, form, steps)
        return mended

    def _place(self, key: str, item: Any, given: dict[str, Any], form: Form, steps: Steps) -> None:
        """Refuse a value under an unknown key, if it may belong in a field that has none."""
        self._unknown_keys += 1
        is_open = bool(form.extra) or form.has_own_reader
        is_like = is_respelt if is_open else is_akin
        names = form.fields if self._unknown_keys <= _MAX_UNKNOWN_KEYS else ()
        # A key that the schema keeps loses nothing, unless it is a field's name gone wrong.
        is_dropped = not (is_open or self._keeps_unknown_keys or key.startswith("$"))
        if likely := [name for name in names if given.get(name) in _EMPTY and is_like(key, name)]:
            message = f"is not a field; put it in {' or '.join(likely[:20])}, or leave it out"
        elif is_dropped and len(given) < len(form.fields):
            message = "is not a field; leave it out, or move it to the field where it belongs"
        else:
            return
        path = write_path((*steps, key))
        self.misnamed.append(Violation(path, message, "unknown_key", value=item))

    def _scalar(self, value: Any, shape: Shape, steps: Steps) -> Any:
        if isinstance(value, bool):
            # pydantic would read it as 1 or 0.
            if allows(shape, "integer") and not allows(shape, "boolean"):
                self._refuse(steps, "must be a number", "bool_as_number", value)
            return value
        if isinstance(value, str):
            value = self._text(value, shape, steps)
        elif isinstance(value, Decimal):
            value = self._fraction(value, shape, steps)
        for form in shape:
            if form.format in moments.KINDS and _NUMERAL.fullmatch(str(value)):
                self.numbers.append((steps, form.format, value))
        return value

    def _text(self, text: str, shape: Shape, steps: Steps) -> str:
        if not text.isprintable() and (written := self._backslashes.misread_in(text)):
            message = f"the document has {written} here; write its backslash as \\\\"
            text = _SURROGATE.sub("\ufffd", text)
            self._refuse(steps, message, "control_character", text)
        elif not text.isprintable() and (suspects := set(_SUSPECT.findall(text))):
            if self._controls is None:
                self._controls = set(_SUSPECT.findall(_SURROGATE.sub("", self._document)))
            if foreign := suspects - self._controls:
                text = _SURROGATE.sub("\ufffd", text)
                message = (
                    f"holds U+{ord(min(foreign)):04X}, which the document does not; "
                    "write letters as they are, and a backslash as \\\\"
                )
                self._refuse(steps, message, "control_character", text)
        if not allows(shape, "string") and allows(shape, "number") and _NOT_FINITE.fullmatch(text):
            self._refuse(steps, "must be a finite number", "finite_number", text)
        return text

    def _fraction(self, number: Decimal, shape: Shape, steps: Steps) -> Any:
        formats = {form.format for form in shape if form.kind == "number"}
        # pydantic would take a JSON number through a float; text reaches a Decimal whole.
        if formats == {DECIMAL} and not allows(shape, "string"):
            return str(number)
        rounded = float(number)
        whole = number == number.to_integral_value()
        if whole and not formats and any(form.kind == "integer" for form in shape):
            return int(number)
        if FLOAT in formats or Decimal(repr(rounded)) == number:
            return rounded
        if whole:
            return int(number)
        self._refuse(steps, "has too many digits; give at most 15", "precision", str(number))
        return rounded

    def _refuse(self, steps: Steps, message: str, rule: str, value: Any) -> None:
        self.violations.append(Violation(write_path(steps), message, rule, value=value))
