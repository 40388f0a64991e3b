"""Writes lines as an XLSX. Each list in the records also gets a sheet, with a row for each item."""

import contextlib
import datetime
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from redraft.correction.plan import ANY_ITEM, Formats, format_of
from redraft.datasets.columns import FORMULA, Column, Lines, flat, headings, items_of
from redraft_validators import SetupError

# Excel's own limits.
_MOST_ROWS = 1_048_575
_MOST_COLUMNS = 16_384
_MOST_CHARS = 32_767
_MOST_DIGITS = 15
_FIRST_DAY = datetime.date(1900, 3, 1)
# Keys may come from a document, so sheets are limited. Further lists stay on the first sheet.
_MOST_LISTS = 50
_CUT = " [cut: Excel holds no more]"
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(path: Path, lines: Lines, formats: Formats) -> None:
    book = Workbook(write_only=True)
    columns = headings(lines)
    columns.pop(("evidence",), None)
    _add(book, "records", lines, columns, formats, ())
    lists = {column for line in lines() for column, x in flat(line).items() if _is_list(x)}
    for column in [each for each in columns if each in lists][:_MOST_LISTS]:

        def items(column: Column = column) -> Iterator[dict[str, Any]]:
            return (item for line in lines() for item in items_of(line, column))

        own = headings(items, always=("id", "item"))
        _add(book, columns[column], items, own, formats, (*column[1:], ANY_ITEM))
    book.save(path)


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def _add(
    book: Any, title: str, lines: Lines, columns: dict[Column, str], formats: Formats, keys: Column
) -> None:
    """`keys` lead from a whole record to the records of these lines."""
    kinds = {x: format_of(formats, keys + x[1:]) for x in columns if x[0] == "record"}
    # Two sheets with one title are told apart by a number, which needs room too.
    title = re.sub(r"[^\w. -]", "_", title)[:28]
    # Excel keeps this title for itself.
    sheet = book.create_sheet(f"{title}_" if title.lower() == "history" else title)
    if len(columns) > _MOST_COLUMNS or sum(1 for _ in lines()) > _MOST_ROWS:
        raise SetupError(f"{title} has more rows or columns than Excel holds: use .csv or .parquet")
    sheet.freeze_panes = "B2"
    top = [_text(sheet, each) for each in columns.values()]
    for number, cell in enumerate(top, 1):
        cell.font = Font(bold=True)
        sheet.column_dimensions[get_column_letter(number)].width = min(len(cell.value) + 12, 40)
    sheet.append(top)
    for row in map(flat, lines()):
        sheet.append([_cell(sheet, row.get(each), kinds.get(each)) for each in columns])


def _cell(sheet: Any, value: Any, kind: str | None) -> Any:
    if value is None or isinstance(value, bool):
        return value
    with contextlib.suppress(ValueError, TypeError, ArithmeticError):
        if kind == "date" and (day := datetime.date.fromisoformat(value)) >= _FIRST_DAY:
            return day
        if kind == "decimal" or isinstance(value, int | float):
            number = Decimal(str(value))
            # Excel would round a longer one, such as an account's number.
            is_held = isinstance(value, float) or len(number.as_tuple().digits) <= _MOST_DIGITS
            if is_held and number.is_finite() and abs(number.adjusted()) < 300:
                return number if isinstance(value, str) else value
    return _text(sheet, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _text(sheet: Any, text: str) -> Any:
    text = _NOT_XML.sub("\ufffd", text)
    if len(units := text.encode("utf-16-le")) > 2 * _MOST_CHARS:
        text = units[: 2 * (_MOST_CHARS - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
    cell = WriteOnlyCell(sheet, text)
    # openpyxl takes "=…" for a formula, and "#N/A" for an error. Both must stay text.
    cell.data_type = "s"
    if FORMULA.match(text):
        cell.quotePrefix = True
    return cell
