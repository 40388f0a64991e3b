"""Writes outcomes as JSON Lines, CSV or Parquet. In the last two, each field is a column."""

import csv
import datetime
import importlib.util
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft_validators import SetupError
from redraft_validators.schema.paths import below
from redraft_validators.schema.shape import DECIMAL

# It gives the lines afresh each time that it is called.
Lines = Callable[[], Iterator[dict[str, Any]]]
WriteSheet = Callable[[Path, Lines, Plan], None]
# The keys that lead to a value in a line.
Column = tuple[str, ...]

_FIRST = ("id", "status")
_LAST = ("attempts", "tokens", "dollars", "confidence", "reason", "error", "evidence")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def writer_for(path: Path) -> WriteSheet:
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return write_json_lines
        case ".csv":
            return _write_csv
        case ".parquet" if importlib.util.find_spec("pyarrow"):
            return _write_parquet
        case ".parquet":
            raise SetupError("Parquet needs an extra: pip install 'redraft[parquet]'")
    raise SetupError("--out must end in .jsonl, .csv or .parquet")


def write_json_lines(path: Path, lines: Lines, plan: Plan) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in lines())


def _write_csv(path: Path, lines: Lines, plan: Plan) -> None:
    columns = _columns(lines)
    # Excel takes a file for UTF-8 only by its byte-order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Quotes keep a cell whole where the list separator is a semicolon.
        sheet = csv.writer(file, quoting=csv.QUOTE_ALL)
        sheet.writerow(map(_cell, columns.values()))
        for values in map(_flat, lines()):
            sheet.writerow(_cell(values.get(column)) for column in columns)


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run it as a formula.
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _write_parquet(path: Path, lines: Lines, plan: Plan) -> None:
    import pyarrow
    from pyarrow import parquet

    rows, arrays = list(map(_flat, lines())), {}
    for column, name in _columns(lines).items():
        values, parse = [row.get(column) for row in rows], _parser(plan, column)
        try:
            if column == ("evidence",):
                raise TypeError
            arrays[name] = pyarrow.array([None if each is None else parse(each) for each in values])
            if "struct<>" in str(arrays[name].type):
                raise TypeError  # Parquet has no type for an object with no keys.
        except (TypeError, ValueError, ArithmeticError, pyarrow.ArrowException):
            # Its values have no one type.
            arrays[name] = pyarrow.array(
                [None if each is None else json.dumps(each, ensure_ascii=False) for each in values]
            )
    parquet.write_table(pyarrow.table(arrays), path)


def _parser(plan: Plan, column: Column) -> Callable[[Any], Any]:
    """JSON holds dates and exact amounts as text."""
    task = plan.steps[plan.name] if plan.is_lone and column[0] == "record" else None
    shape = task.output.shape if isinstance(task, Task) else ()
    for key in column[1:]:
        shape = below(shape, key)
    formats = {form.format for form in shape if form.kind != "null"}
    if formats == {DECIMAL}:
        return lambda value: Decimal(str(value))
    return datetime.date.fromisoformat if formats == {"date"} else lambda value: value


def _flat(line: dict[str, Any]) -> dict[Column, Any]:
    def fields(value: Any, column: Column) -> Iterator[tuple[Column, Any]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from fields(inner, (*column, key))
        else:
            yield column, value

    own: dict[Column, Any] = {(key,): value for key, value in line.items() if key != "record"}
    return {**own, **dict(fields(line["record"], ("record",)))}


def _columns(lines: Lines) -> dict[Column, str]:
    """Each column with its heading. A field that is named like one of ours keeps `record.`."""
    found: dict[Column, None] = {}
    for line in lines():
        found |= dict.fromkeys(_flat(line))
    holders = {column[:depth] for column in found for depth in range(1, len(column))}
    if holders:
        # An object that is null in some rows has no column of its own.
        used = {
            column for line in lines() for column, value in _flat(line).items() if value is not None
        }
        found = {column: None for column in found if column in used or column not in holders}
    names: dict[Column, str] = {(key,): key for key in _FIRST}
    taken = {*_FIRST, *_LAST}
    for column in (each for each in found if each[0] == "record"):
        name = ".".join(column[1:]) or "record"
        while name in taken:
            name = f"record.{name}"
        taken.add(names.setdefault(column, name))
    return names | {(key,): key for key in _LAST if (key,) in found}
