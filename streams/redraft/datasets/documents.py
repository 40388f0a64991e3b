"""Turns files into documents, and names each row that cannot be one."""

import asyncio
import codecs
import json
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from redraft.correction.intake import is_binary
from redraft.datasets.json_rows import json_array, json_lines
from redraft.datasets.rows import BadRow, Remark, Row, same_name
from redraft.datasets.table import table
from redraft.readers.kinds import kind_of

# What a byte that is not UTF-8 becomes.
_UNDECODED = re.compile("[\ud800-\udfff]")
_HIDDEN = re.compile(r"\..*|~\$.*|__MACOSX|Thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)
# A row with no text may name a file. The path is relative to the folder of the rows' file.
_FILE_FIELD = "file"
_NO_DOCUMENT = "not UTF-8 text, nor a PDF, image, DOCX, XLSX, ZIP or e-mail: save the file as UTF-8"
_NOT_UTF8 = "not UTF-8 text: save the file as UTF-8, or extract its text first"


@dataclass(frozen=True, slots=True)
class RowFormat:
    text_field: str = "text"
    id_field: str = "id"
    whole_row: bool = False
    # A field that must never reach the model, even as part of a whole row.
    hidden_field: str | None = None
    # Whether the agent has `load=`. Any file that has no rows is then passed on unread.
    has_load: bool = False


@dataclass(frozen=True, slots=True)
class Entry:
    """A document as a file gives it. `where` is its file and line."""

    id: str
    text: str
    where: str
    fields: dict[str, Any] = field(default_factory=dict)
    # The file that is the document, and has yet to be read. `text` is then empty.
    path: Path | None = None


@dataclass(frozen=True, slots=True)
class BadEntry:
    where: str
    what: str


async def documents(
    paths: Sequence[str], layout: RowFormat, max_bytes: int, remark: Callable[[str], None]
) -> AsyncIterator[Entry | BadEntry]:
    """`remark` is told what the user should know besides, such as a title that was skipped."""
    for path in _files(paths, remark):
        each = read(path, layout, max_bytes)
        # Reading a pipe may block, so that is done on a thread.
        blocks = path == "-" or not Path(path).is_file()
        while found := await asyncio.to_thread(next, each, None) if blocks else next(each, None):
            if isinstance(found, str):
                remark(found)
            else:
                yield found


def _files(paths: Sequence[str], remark: Callable[[str], None]) -> Iterator[str]:
    """Each file, and the files in each folder, in the order of their names."""
    for path in paths:
        if not Path(path).is_dir():
            yield path
            continue
        count = 0
        for folder, folders, names in os.walk(path, onerror=lambda error: remark(str(error))):
            folders[:] = sorted(name for name in folders if not _HIDDEN.fullmatch(name))
            for name in sorted(names):
                # Skip what `run --out` wrote, which is known by the journal beside it.
                if not _HIDDEN.fullmatch(name) and f".{name}.redraft" not in names:
                    count += 1
                    yield str(Path(folder, name))
        if not count:
            remark(f"{path}: the folder has no files")


def read(path: str, layout: RowFormat, max_bytes: int) -> Iterator[Entry | BadEntry | str]:
    """A file's documents, its bad rows, and remarks for the user."""
    name = "stdin" if path == "-" else path.encode(errors="replace").decode()
    source = sys.stdin.fileno() if path == "-" else path
    try:
        with open(source, encoding="utf-8-sig", errors="surrogateescape") as file:
            start: bytes = file.buffer.peek(1024)  # type: ignore[attr-defined]
            rows = _rows(file, ".jsonl" if path == "-" else Path(path).suffix.lower(), layout)
            if rows is None:
                is_known = layout.has_load or kind_of(start, name=name)
                # One character past the limit is enough to have it refused.
                text = "" if is_known else file.read(max_bytes + 1)
                if is_known:
                    yield Entry(name, "", name, path=Path(path))
                else:
                    yield (
                        Entry(name, text, name) if _is_text(text) else BadEntry(name, _NO_DOCUMENT)
                    )
                return
            if b"\0" in start[:4]:
                yield BadEntry(name, _NOT_UTF8)
                return
            has_rows = False
            for row in rows:
                if isinstance(row, Remark):
                    yield f"{name}:{row.line}: {row.text}"
                else:
                    has_rows = True
                    yield _document(f"{name}:{row.line}", row, layout, Path(path).parent)
            if not start.removeprefix(codecs.BOM_UTF8).strip() and not has_rows:
                yield BadEntry(name, "the file is empty")
            elif not has_rows:
                yield f"{name}: the file has no rows"
    except OSError as error:
        yield BadEntry(name, error.strerror or str(error))


def _rows(file: TextIO, suffix: str, layout: RowFormat) -> Iterator[Row | BadRow | Remark] | None:
    match suffix:
        case ".jsonl" | ".ndjson":
            return json_lines(file)
        case ".json":
            return json_array(file)
        case ".csv" | ".tsv":
            text_field = None if layout.whole_row else layout.text_field
            return table(file, text_field, is_tsv=suffix == ".tsv")
    return None


def _document(where: str, row: Row | BadRow, layout: RowFormat, folder: Path) -> Entry | BadEntry:
    if isinstance(row, BadRow):
        return BadEntry(where, row.problem)
    fields = row.fields
    try:
        id = value_of(fields, layout.id_field)
        if layout.whole_row:
            hidden = layout.hidden_field
            shown = {k: v for k, v in fields.items() if not (hidden and is_under(k, hidden))}
            text = json.dumps(shown, ensure_ascii=False)
        else:
            text = value_of(fields, layout.text_field)
        file = value_of(fields, _FILE_FIELD) if text in (None, "") else None
    except LookupError as error:
        return BadEntry(where, str(error))
    if file and isinstance(file, str):
        if not os.path.isfile(folder / file):
            return BadEntry(where, f"there is no file {folder / file}")
        return Entry(
            str(file if id is None else id).strip() or file, "", where, fields, folder / file
        )
    if not isinstance(text, str):
        has = ", ".join(map(repr, fields))[:200]
        what = (
            f"has no {layout.text_field!r}, or it is null"
            if text is None
            else f"{layout.text_field!r} is not text"
        )
        return BadEntry(where, f"{what} (its fields: {has}): use --text-field or --whole-row")
    id = "" if id is None else str(id).strip()
    if not (_is_text(text) and _is_text(id)) or "\0" in id:
        return BadEntry(where, _NOT_UTF8)
    return Entry(id or where, text, where, fields)


def _is_text(text: str) -> bool:
    return not (_UNDECODED.search(text) or is_binary(text))


def value_of(fields: dict[str, Any], name: str) -> Any:
    """The field of that name, in any letter case. Raises `LookupError` if two could be meant."""
    if name in fields:
        return fields[name]
    keys = [key for key in fields if same_name(key, name)]
    if len(keys) > 1:
        raise LookupError(f"both {keys[0]!r} and {keys[1]!r} could be {name!r}: name one exactly")
    return fields[keys[0]] if keys else None


def is_under(key: str, name: str) -> bool:
    """Whether `key` is `name`, or one of its columns such as `name.total`."""
    return same_name(key.partition(".")[0], name)
