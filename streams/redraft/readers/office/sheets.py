"""XLSX: a page for each sheet that is shown."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.utils.escape import unescape

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import images, kinds, marks, symbols
from redraft.readers.office import cells
from redraft.readers.request import Request

# openpyxl holds a whole workbook in memory, at some 400 bytes for a cell.
_MOST_CELLS = 1_000_000
_UNSAVED = re.compile(rb"(?:</f>|<f [^<>]*/>)(?:<v ?/>|<v></v>)?</c>")
_EMPTY_TEXT = re.compile(
    rb'<c [^<>]*t="str"[^<>]*><f[^<>]*(?:/>|>[^<>]*</f>)(?:<v ?/>|<v></v>)</c>'
)
_SHAPE_TEXT = re.compile(rb"<a:t>[^<]")
_WHITE = "FFFFFF"


def read(archive: zipfile.ZipFile, data: bytes, request: Request) -> Iterator[Page]:
    sheets = [
        name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)
    ]
    request.count_pages(len(sheets))
    unsaved = _unsaved_formulas(archive, sheets, request)
    if request.only_counts:
        return
    notes = (
        [not_read("formulas whose results were not saved: save the file in Excel")]
        if unsaved
        else []
    )
    drawings = (
        name for name in archive.namelist() if re.fullmatch(r"xl/drawings/[^/]+\.xml", name)
    )
    if any(_SHAPE_TEXT.search(archive.read(name)) for name in drawings):
        notes.append(not_read("text in shapes"))
    book = openpyxl.load_workbook(
        io.BytesIO(data), data_only=True, keep_links=False, rich_text=True
    )
    notes += [not_read("a chart") for _ in book.chartsheets]
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            lines = [*_lines(sheet, request), *notes] if request.wants_text else []
            yield Page("\n".join([f"Sheet: {sheet.title}", *lines] if lines else []))
            notes = []


def _unsaved_formulas(archive: zipfile.ZipFile, sheets: list[str], request: Request) -> int:
    """Counts the formulas with no saved result. This pass also refuses a huge workbook."""
    count = values = unsaved = 0
    # Some libraries write 0 for every result, and ask Excel to work them out.
    zero = b"</f><v>0</v>" if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") else b"\0"
    for name in sheets:
        with archive.open(name) as file:
            while chunk := file.read(2**22):
                values += chunk.count(b"</v>") + chunk.count(b"</is>")
                # Each takes a character and a tab at least.
                request.check_length(2 * values)
                if (count := count + chunk.count(b"<c ")) > _MOST_CELLS:
                    raise kinds.TooLarge(f"the workbook has over {_MOST_CELLS:,} cells")
                unsaved += chunk.count(zero)
                unsaved += len(_UNSAVED.findall(chunk)) - len(_EMPTY_TEXT.findall(chunk))
    return max(unsaved, 0)


def _lines(sheet: Any, request: Request) -> Iterator[str]:
    folded = (each for each in sheet.column_dimensions.values() if each.hidden or not each.width)
    hidden_columns = {at for each in folded for at in range(each.min, each.max + 1)}
    hidden_rows = {at for at, each in sheet.row_dimensions.items() if each.hidden}
    rows: defaultdict[int, dict[int, str]] = defaultdict(dict)
    comments = []
    # The public way makes a cell for every place up to the last one, which may be a million down.
    for (row, column), cell in sheet._cells.items():
        if row not in hidden_rows and column not in hidden_columns:
            if cell.value is not None and (text := _text(cell)):
                rows[row][column] = text
            if cell.comment:
                comments.append(marks.comment(f"{cell.coordinate}: {cell.comment.text}"))
    columns, length = sorted({column for row in rows.values() for column in row}), 0
    for at in sorted(rows):
        yield (line := marks.row([rows[at].get(column, "") for column in columns]))
        request.check_length(length := length + len(line))
    yield from comments
    yield from filter(None, (images.text_in(each._data(), request) for each in sheet._images))
    yield from (not_read("a chart") for _ in sheet._charts)


def _text(cell: Any) -> str:
    colour = cell.font.color
    is_white = colour is not None and (
        str(colour.value).endswith(_WHITE)
        or (colour.type, colour.value, colour.tint) == ("theme", 0, 0)
    )
    # A table's style or a condition may shade a cell that has no shade of its own.
    is_bare = not (cell.fill.fill_type or cell.parent.tables or cell.parent.conditional_formatting)
    if is_white and is_bare:
        return ""
    if isinstance(cell.value, CellRichText):
        return "".join(
            _in_font(each.text, each.font, each.font.rFont)
            if isinstance(each, TextBlock)
            else _in_font(each, cell.font, cell.font.name)
            for each in cell.value
        )
    return _in_font(cells.shown(cell.value, cell.number_format), cell.font, cell.font.name)


def _in_font(text: str, font: Any, name: str | None) -> str:
    text = symbols.as_drawn(re.sub(r"[\t\r]", "\n", unescape(text)), name or "")
    moved = {"superscript": marks.raised, "subscript": marks.lowered}.get(font.vertAlign, str)
    return marks.struck(moved(text)) if font.strike else moved(text)
