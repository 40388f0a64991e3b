"""pydantic reads a number as seconds, so that "20240115" becomes a day in 1970."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError

from redraft_validators.once import made_once
from redraft_validators.schema.describe import FORMATS
from redraft_validators.schema.paths import Steps, write_path
from redraft_validators.schema.records import values_at
from redraft_validators.violation import Violation

KINDS = {"date": datetime, "date-time": datetime, "time": time, "duration": timedelta}


def read_as_seconds(record: Any, numbers: list[tuple[Steps, str, Any]]) -> Iterator[Violation]:
    """A violation for each number that the record holds as a count of seconds.

    `numbers` has the path, format and value of each number given for a date, time or duration. The
    record is checked too, since a user's validator may have read the digits rightly.
    """
    held = {_rough(value) for _, value in values_at(record, "", defaults=False)}
    for steps, format, number in numbers:
        try:
            seconds = _rough(_adapter(format).validate_python(number))
        except ValidationError:
            continue
        # A validator may have moved it to another time zone.
        near = {seconds - 1, seconds, seconds + 1} if isinstance(seconds, int) else {seconds}
        if near & held:
            message = f"must be written as text ({FORMATS[format]}), not as a number"
            yield Violation(write_path(steps), message, "number_as_moment", value=number)


def _rough(value: object) -> int | time | timedelta | None:
    if isinstance(value, date):
        return value.toordinal()
    return value if isinstance(value, time | timedelta) else None


@made_once
def _adapter(format: str) -> TypeAdapter[Any]:
    return TypeAdapter(KINDS[format])
