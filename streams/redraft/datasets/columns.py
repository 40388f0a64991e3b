"""Lays lines out as a table: a column for each field, and beside it its quote and page."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from redraft_validators.schema.paths import Steps, read_path

# Each call starts a new pass over the lines.
Lines = Callable[[], Iterator[dict[str, Any]]]
# The keys that lead to a value in a line.
Column = tuple[str, ...]

# The key under which a line may have, by path, the words that each value was found in.
QUOTES = "quotes"
# A spreadsheet would run a text that begins so.
FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")

_FIRST = ("id", "status", "agent", "parent", "item")
_LAST = ("attempts", "tokens", "dollars", "confidence", "reason", "error", "evidence")
# A quote or page column has one of these keys, followed by the keys of its value's column.
_BESIDE = ("quote", "page")


def flat(line: dict[str, Any]) -> dict[Column, Any]:
    """A list is one cell, with the quotes and the pages of all its values."""
    row: dict[Column, Any] = {(k,): v for k, v in line.items() if k not in ("record", QUOTES)}
    row |= _fields(line["record"], ("record",))
    cited: defaultdict[Column, list[tuple[str, Any]]] = defaultdict(list)
    for steps, quote, page in _citations(line):
        cited[_column_of(steps)].append((quote, page))
    for column, own in cited.items():
        pages = sorted({page for _, page in own if page})
        # Such a field is a quote already, for a value that no document spells out.
        if column[-1] != "quote":
            row["quote", *column] = "\n".join(quote for quote, _ in own)
        row["page", *column] = pages[0] if len(pages) == 1 else ", ".join(map(str, pages)) or None
    return row


def items_of(line: dict[str, Any], column: Column) -> Iterator[dict[str, Any]]:
    """A line for each item of the list in that column."""
    items, depth = _value_at(line["record"], column[1:]), len(column) - 1
    cited = defaultdict(list)
    for steps, quote, page in _citations(line):
        if _column_of(steps) == column and len(steps) > depth:
            cited[steps[depth]].append((steps[depth + 1 :], quote, page))
    for at, item in enumerate(items if isinstance(items, list) else ()):
        yield {"id": line["id"], "item": at + 1, "record": item, QUOTES: cited[at]}


def headings(lines: Lines, *, always: tuple[str, ...] = ("id", "status")) -> dict[Column, str]:
    """Each column with its heading. A field that is named like one of ours keeps `record.`."""
    found: dict[Column, None] = {(key,): None for key in always}
    for line in lines():
        found |= dict.fromkeys(flat(line))
    values = [column for column in found if column[0] == "record"]
    if holders := {column[:depth] for column in values for depth in range(1, len(column))}:
        # An object that is null in some rows has no column of its own.
        used = {column for line in lines() for column, x in flat(line).items() if x is not None}
        values = [column for column in values if column in used or column not in holders]
    names: dict[Column, str] = {(key,): key for key in _FIRST if (key,) in found}
    taken = {*names.values(), *_LAST}
    for column in values:
        name = ".".join(column[1:]) or "record"
        stem = name.removesuffix("quote") if column[-1] == "quote" else f"{name}."
        beside = {(key, *column): stem + key for key in _BESIDE if (key, *column) in found}
        for own, heading in {column: name, **beside}.items():
            while heading in taken:
                heading = f"record.{heading}"
            taken.add(names.setdefault(own, heading))
    return names | {(key,): key for key in _LAST if (key,) in found}


def _fields(value: Any, column: Column) -> Iterator[tuple[Column, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, (*column, key))
    else:
        yield column, value


def _citations(line: dict[str, Any]) -> list[tuple[Steps, str, int | None]]:
    """For each quoted value: its path in the record, its quote and its page."""
    if isinstance(quotes := line.get(QUOTES, {}), list):
        return quotes  # It is an item's line.
    found = []
    for path, quote in quotes.items():
        # A workflow's path begins with its step, which `result=` may have left out of the record.
        choices = (steps := read_path(path), steps[1:])
        own = next((x for x in choices if _value_at(line["record"], x) is not None), None)
        if own is not None:
            found.append((own, quote, line["evidence"][path].get("page")))
    return found


def _column_of(steps: Steps) -> Column:
    depth = next((at for at, step in enumerate(steps) if isinstance(step, int)), len(steps))
    return ("record", *map(str, steps[:depth]))


def _value_at(value: Any, steps: Steps) -> Any:
    try:
        for step in steps:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value
