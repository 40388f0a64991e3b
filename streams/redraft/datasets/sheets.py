"""Writes outcomes as JSON Lines, CSV or Parquet. In the last two, each field is a column."""

import csv
import datetime
import importlib.util
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from redraft.correction.plan import Formats
from redraft_validators import SetupError

# It gives the lines afresh each time that it is called.
Lines = Callable[[], Iterator[dict[str, Any]]]
WriteSheet = Callable[[Path, Lines, Formats], None]
# The keys that lead to a value in a line.
Column = tuple[str, ...]

_FIRST = ("id", "status")
_LAST = ("attempts", "tokens", "dollars", "confidence", "reason", "error", "evidence")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_ROW_GROUP = 5000
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "date": datetime.date.fromisoformat,
    "decimal": lambda value: Decimal(str(value)),
}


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


def write_json_lines(path: Path, lines: Lines, formats: Formats) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in lines())


def _write_csv(path: Path, lines: Lines, formats: Formats) -> None:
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


def _write_parquet(path: Path, lines: Lines, formats: Formats) -> None:
    """It finds each column's type first, and then writes the lines in groups."""
    import pyarrow
    from pyarrow import parquet

    columns = _columns(lines)
    parsers = {("record", *keys): _PARSERS[name] for keys, name in formats}
    # A column that is not here is written as JSON, since its values have no one type.
    types = {column: pyarrow.null() for column in columns if column != ("evidence",)}

    def groups() -> Iterator[list[dict[Column, Any]]]:
        rows = map(_flat, lines())
        return iter(lambda: list(islice(rows, _ROW_GROUP)), [])

    def array(rows: list[dict[Column, Any]], column: Column, kind: Any = None) -> Any:
        parse = parsers.get(column) if column in types else _as_json
        values = (row.get(column) for row in rows)
        return pyarrow.array([parse(x) if parse and x is not None else x for x in values], kind)

    def settle(is_final: bool) -> None:
        for rows in groups():
            for column, kind in list(types.items()):
                try:
                    found = array(rows, column, kind if is_final else None).type
                    both = [pyarrow.schema([("", each)]) for each in (kind, found)]
                    types[column] = pyarrow.unify_schemas(both, promote_options="permissive")[
                        0
                    ].type
                    # Parquet has no type for an object with no keys.
                    if is_final and "struct<>" in str(kind):
                        del types[column]
                except (TypeError, ValueError, ArithmeticError, pyarrow.ArrowException):
                    del types[column]

    settle(is_final=False)
    # A large whole number in one group may not fit the float that another needs.
    settle(is_final=True)
    kinds = {column: types.get(column, pyarrow.string()) for column in columns}
    schema = pyarrow.schema([(columns[column], kind) for column, kind in kinds.items()])
    with parquet.ParquetWriter(path, schema) as file:
        for rows in groups():
            arrays = [array(rows, column, kind) for column, kind in kinds.items()]
            file.write_table(pyarrow.table(arrays, schema=schema))


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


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
