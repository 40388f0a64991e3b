"""Output for people and for pipes. Documents and answers reach a terminal only as text."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click
from pydantic_core import to_jsonable_python

# Control characters but tab and line feed, and the marks that reorder a line.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, width: int) -> str:
    text = printable(" ".join(text[: width * 4].split()))
    return text if len(text) <= width else f"{text[: width - 3]}..."


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def say_json(value: Any) -> None:
    """One line of JSON. The escapes that `printable` writes are JSON's own."""
    text = json.dumps(value, ensure_ascii=False, default=to_jsonable_python)
    click.echo(printable(text).encode())


def say_pairs(rows: Iterable[tuple[str, str]]) -> None:
    """Labelled figures. A label with no figure is a heading."""
    for label, figure in rows:
        say(f"  {label}: {figure}" if figure else label)


def say_table(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    """Columns, with numbers to the right."""
    body = list(rows)
    lines = [list(header)] + [list(map(_cell, row)) for row in body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    columns = zip(header, *body, strict=True)
    sides = [">" if any(isinstance(cell, int | float) for cell in own) else "<" for own in columns]
    for line in lines:
        cells = zip(line, sides, widths, strict=True)
        say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def _cell(value: str | float | None) -> str:
    if value is None:
        return "-"
    return one_line(value, 100) if isinstance(value, str) else f"{round(value, 4):,}"
