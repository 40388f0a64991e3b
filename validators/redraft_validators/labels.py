"""Whether a record's value says the same as a label, judged by the field's type."""

import re
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

from redraft_validators.grounding.evidence import Evidence
from redraft_validators.grounding.fold import fold
from redraft_validators.schema.paths import below
from redraft_validators.schema.shape import ANY, DECIMAL, Shape, allows, form_for

DateOrder = Literal["day-first", "month-first"]

_NUMERIC_DATE = re.compile(r"\s*(\d\d?)\s*[./-]\s*(\d\d?)\s*[./-]\s*(?:\d\d|\d{4})\b")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# Spacing, and the stops that end a word. A stop inside one, as in an address, counts.
_LOOSE = re.compile(r"[.,;:]+(?!\w)|\s")
_TRUTHS = {True: ("true", "yes", "y", "1"), False: ("false", "no", "n", "0")}


def agrees(value: Any, label: Any, shape: Shape = ANY, order: DateOrder | None = None) -> bool:
    """`value` is JSON from a record. Of an object, only the keys that `label` has are compared."""
    if label is None or value is None:
        return label is value
    if isinstance(label, dict | list):
        if type(value) is not type(label):
            return False
        form = form_for(shape, value)
        if isinstance(label, list):
            return len(value) == len(label) and all(
                agrees(value[at], item, form.item(at), order) for at, item in enumerate(label)
            )
        return all(agrees_at(value, key, item, shape, order) for key, item in label.items())
    if isinstance(value, dict | list):
        return False
    if isinstance(value, bool):
        return str(label).strip().lower() in _TRUTHS[value]
    formats = {form.format for form in shape}
    text = str(label).strip()
    if not isinstance(value, str) or DECIMAL in formats or not allows(shape, "string"):
        return _same_number(value, text)
    if loosely(value) == loosely(text):
        return True
    if formats & {"date", "date-time", "time"} or (shape is ANY and _ISO_DATE.fullmatch(value)):
        return _same_moment(value, text, order)
    return False


def loosely(text: str) -> str:
    """Two texts agree if this is the same for both."""
    return _LOOSE.sub("", fold(text))


def agrees_at(
    record: Any, key: str, label: Any, shape: Shape = ANY, order: DateOrder | None = None
) -> bool:
    """`agrees`, for one field of a record under any of that field's names."""
    if not isinstance(record, dict):
        return False
    form = form_for(shape, record)
    field = form.spellings.get(key)
    names = (*field.names, field.key) if field else (key,)
    value = next((record[name] for name in names if name in record), None)
    return agrees(value, label, field.shape if field else form.extra or ANY, order)


def can_agree(label: Any, shape: Shape) -> bool:
    """False for a label such as `#N/A` where a number belongs, or a bare number for a date."""
    if isinstance(label, dict | list):
        inner = label.items() if isinstance(label, dict) else enumerate(label)
        return all(can_agree(item, below(shape, step)) for step, item in inner)
    forms, text = [form for form in shape if form.kind != "null"], str(label).strip()
    if label is None or not forms or any(form.kind == "any" for form in forms):
        return True
    if all(form.format in ("date", "date-time") for form in forms):
        return bool(_ISO_DATE.match(text) or Evidence(text).dates())
    return bool(readings(text, shape))


def readings(text: str, shape: Shape, locale: str | None = None) -> list[Any]:
    """The values of that shape that a person may mean by `text`, as JSON holds them."""
    formats, text = {form.format for form in shape}, text.strip()
    if "date" in formats:
        return [day.isoformat() for day in Evidence(text, locale).dates()]
    if allows(shape, "string") and DECIMAL not in formats:
        return [text]
    truths = [truth for truth, words in _TRUTHS.items() if text.lower() in words]
    if truths and allows(shape, "boolean"):
        return truths
    return [json_number(each, shape) for each in Evidence(text, locale).numbers()]


def json_number(number: Decimal, shape: Shape) -> str | int | float:
    if any(form.format == DECIMAL for form in shape):
        return f"{number:f}"
    return int(number) if number == int(number) else float(number)


def mended(value: Any, label: Any, shape: Shape, order: DateOrder | None = None) -> Any:
    """`value`, with whatever disagrees with the label replaced by what the label means."""
    if agrees(value, label, shape, order):
        return value
    form = form_for(shape, label)
    if isinstance(label, list):
        old = [*(value if isinstance(value, list) else ()), *[None] * len(label)]
        return [mended(old[at], item, form.item(at), order) for at, item in enumerate(label)]
    if isinstance(label, dict):
        whole = dict(value) if isinstance(value, dict) else {}
        for key, item in label.items():
            field = form.spellings.get(key)
            names = (*field.names, field.key) if field else (key,)
            name = next((each for each in names if each in whole), names[0])
            inner = field.shape if field else form.extra or ANY
            whole[name] = mended(whole.get(name), item, inner, order)
        return whole
    meant = readings(label, shape) if isinstance(label, str) else []
    only = meant[0] if len(meant) == 1 else label
    return next((each for each in meant if agrees(each, label, shape, order)), only)


def is_ambiguous_date(label: Any) -> bool:
    found = _NUMERIC_DATE.match(label) if isinstance(label, str) else None
    return bool(found and len({n for n in map(int, found.groups()) if 1 <= n <= 12}) == 2)


def _same_number(value: Any, label: str) -> bool:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return False
    if _PLAIN_NUMBER.fullmatch(label):
        return number == Decimal(label)
    return number.is_finite() and Evidence(label, "en").holds(number)


def _same_moment(value: str, label: str, order: DateOrder | None) -> bool:
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return Evidence(label).holds(value)
    try:
        labelled = datetime.fromisoformat(label)
    except ValueError:
        pass
    else:
        is_day = bool(_ISO_DATE.fullmatch(value) or _ISO_DATE.fullmatch(label))
        return moment.date() == labelled.date() if is_day else moment == labelled
    if order and (found := _NUMERIC_DATE.match(label)):
        day, month = map(int, found.groups()[:: 1 if order == "day-first" else -1])
        if (moment.day, moment.month) != (day, month):
            return False
    return Evidence(label).holds(value)
