"""Writes outcomes as JSON Lines, or as a table in CSV, XLSX or Parquet."""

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

from redraft.correction.plan import Formats, format_of
from redraft.datasets.columns import FORMULA, Column, Lines, flat, headings
from redraft_validators import SetupError

WriteSheet = Callable[[Path, Lines, Formats], None]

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
        case ".xlsx" if importlib.util.find_spec("openpyxl"):
            return _write_xlsx
        case ".xlsx":
            raise SetupError("XLSX needs an extra: pip install 'redraft[files]'")
        case ".parquet" if importlib.util.find_spec("pyarrow"):
            return _write_parquet
        case ".parquet":
            raise SetupError("Parquet needs an extra: pip install 'redraft[parquet]'")
    raise SetupError("--out must end in .jsonl, .csv, .xlsx or .parquet")


def takes_quotes(write: WriteSheet) -> bool:
    return write in (_write_csv, _write_xlsx)


def _write_xlsx(path: Path, lines: Lines, formats: Formats) -> None:
    from redraft.datasets import workbook

    workbook.write(path, lines, formats)


def write_json_lines(path: Path, lines: Lines, formats: Formats) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in lines())


def _write_csv(path: Path, lines: Lines, formats: Formats) -> None:
    columns = headings(lines)
    # Excel takes a file for UTF-8 only by its byte-order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Quotes keep a cell whole where the list separator is a semicolon.
        sheet = csv.writer(file, quoting=csv.QUOTE_ALL)
        sheet.writerow(map(_cell, columns.values()))
        for values in map(flat, lines()):
            sheet.writerow(_cell(values.get(column)) for column in columns)


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else _as_json(value)
    # A spreadsheet would run it as a formula.
    return f"'{value}" if FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _write_parquet(path: Path, lines: Lines, formats: Formats) -> None:
    """It finds each column's type first, and then writes the lines in groups."""
    import pyarrow
    from pyarrow import parquet

    columns = headings(lines)
    parsers = {
        x: _PARSERS.get(format_of(formats, x[1:]) or "") for x in columns if x[0] == "record"
    }
    # A column that is not here is written as JSON, since its values have no one type.
    types = {column: pyarrow.null() for column in columns if column != ("evidence",)}

    def groups() -> Iterator[list[dict[Column, Any]]]:
        rows = map(flat, lines())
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
