"""Rows of JSON Lines, and of a JSON array of any size."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from redraft.datasets.lines import numbered
from redraft.datasets.rows import MAX_ROW_CHARS, TOO_LONG, BadRow, Row

_STRUCTURE = re.compile(r'\\.|["\[\]{},\n]')
_CHUNK_CHARS = 2**16
_OPENS_MORE = re.compile(r"\s*+(?:[\[{]|\[\s*+\{(?:.*,)?)\s*+")
_ARRAY_OF_ROWS = re.compile(r"\s*+\[\s*+(?:\{.*)?\]\s*+")
_NOT_LINES = "put one object on each line, or give a file whose name ends in .json"


def json_lines(file: TextIO) -> Iterator[Row | BadRow]:
    is_first = True
    for number, line in numbered(file):
        if line is None:
            yield BadRow(number, TOO_LONG)
        elif line.strip():
            row = _parse(number, line.rstrip())
            if is_first and isinstance(row, BadRow) and _OPENS_MORE.fullmatch(line):
                yield BadRow(
                    number, f"a JSON array or object runs over several lines: {_NOT_LINES}"
                )
                return
            is_first = False
            if isinstance(row, BadRow) and _ARRAY_OF_ROWS.fullmatch(line):
                row = BadRow(number, f"this is a JSON array: {_NOT_LINES}")
            yield row


def json_array(file: TextIO) -> Iterator[Row | BadRow]:
    """The array's elements, or the objects that follow one another where there is no array.

    Rows are found by their brackets and parsed one by one, so a bad row costs no other.
    """
    pieces: list[str] = []
    size = depth = 0
    line = first_line = 1
    in_string = in_array = False

    def row() -> Iterator[Row | BadRow]:
        text = "".join(pieces)
        at = first_line + text[: len(text) - len(text.lstrip())].count("\n")
        if size > MAX_ROW_CHARS:
            yield BadRow(at, TOO_LONG)
        elif text.strip():
            yield _parse(at, text.strip())

    while chunk := file.read(_CHUNK_CHARS):
        if (len(chunk) - len(chunk.rstrip("\\"))) % 2:
            chunk += file.read(1)
        start = 0
        for match in _STRUCTURE.finditer(chunk):
            mark, stop = match[0], None
            if mark == "\n":
                # No string spans lines, so a lost quotation mark spoils only its own.
                line, in_string = line + 1, False
            elif mark == '"':
                in_string = not in_string
            elif in_string or len(mark) > 1:
                continue
            elif depth == 0 and (mark in ",]" or (mark == "[" and not in_array)):
                stop, in_array = match.start(), {"[": True, "]": False}.get(mark, in_array)
            elif mark in "[{":
                depth += 1
            elif mark in "]}":
                depth = max(depth - 1, 0)
                stop = None if depth else match.end()
            if stop is not None:
                pieces.append(chunk[start:stop])
                size += stop - start
                yield from row()
                pieces, size, start, first_line = [], 0, match.end(), line
        size += len(chunk) - start
        if size <= MAX_ROW_CHARS:
            pieces.append(chunk[start:])
    if depth:
        yield BadRow(first_line, "a bracket after this is never closed, so no later row was read")
    else:
        yield from row()
        if in_array:
            yield BadRow(line, "the array is never closed: the file may have been cut short")


def _parse(line: int, text: str) -> Row | BadRow:
    try:
        fields = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        return BadRow(line + error.lineno - 1, f"not JSON ({error.msg}, column {error.colno})")
    except (ValueError, RecursionError):
        return BadRow(
            line, "not JSON that can be read: it is nested too deeply, or a number is huge"
        )
    if not isinstance(fields, dict):
        return BadRow(line, "a row must be a JSON object")
    return Row(line, fields)
