"""A topic that already exists, and how its messages become documents."""

import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from redraft.correction.require import require_function, require_name
from redraft_validators import SetupError


class Source:
    """A topic to read. docs/reference/sources.md describes each argument."""

    def __init__(
        self,
        topic: str,
        *,
        start: str | dt.date | float = "earliest",
        ordered: bool = False,
        text: str | Callable[[Any], Any] | None = None,
        decode: Callable[[bytes], Any] | None = None,
    ) -> None:
        self.topic = require_name(topic)
        self.start = start if start in ("earliest", "latest") else _moment(start)
        self.ordered = bool(ordered)
        if text is not None and not (text and isinstance(text, str)):
            require_function("text", text, ("value",))
        if decode is not None:
            require_function("decode", decode, ("data",))
        self.text = text
        self.decode = decode


def _moment(start: object) -> dt.datetime:
    try:
        match start:
            case str():
                start = dt.datetime.fromisoformat(start)
            case int() | float() if not isinstance(start, bool):
                start = dt.datetime.fromtimestamp(start, dt.UTC)
            case dt.date() if not isinstance(start, dt.datetime):
                start = dt.datetime.combine(start, dt.time())
    except (ValueError, OverflowError, OSError):
        pass
    if not isinstance(start, dt.datetime):
        raise SetupError(
            f'start must be "earliest", "latest" or a time such as "2027-01-31T09:00Z", '
            f"not {start!r}"
        )
    return start if start.tzinfo else start.replace(tzinfo=dt.UTC)


def checked(source: "str | Source | None") -> "str | Source | None":
    return source if isinstance(source, Source) else source and require_name(source)


class NoText(Exception):
    """The value holds no document. The message says why, and quotes nothing from the value."""


def field_of(value: Any, name: str) -> Any:
    """The value's field. A name with dots finds a nested one."""
    steps = [name] if isinstance(value, Mapping) and name in value else name.split(".")
    for step in steps:
        is_object = not isinstance(value, Mapping | str | list)
        if not (
            hasattr(value, step) if is_object else isinstance(value, Mapping) and step in value
        ):
            raise NoText(f"the value has no field {name!r}")
        value = value[step] if isinstance(value, Mapping) else getattr(value, step)
    return value


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return (
            value.decode()
            if isinstance(value, bytes)
            else to_json(value, bytes_mode="base64").decode()
        )
    except (PydanticSerializationError, UnicodeError):
        raise NoText(
            f"a {type(value).__name__} cannot be shown as text or JSON: give the Source a text="
        ) from None
