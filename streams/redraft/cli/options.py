"""Arguments that several commands share."""

import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

from redraft.correction.require import require_name

F = TypeVar("F", bound=Callable[..., Any])

FILES_HELP = (
    "A .jsonl, .json, .csv or .tsv file, or - for JSON Lines on stdin, holds one document a row. "
    "Any other file is one document, named by its path: text, a PDF, image, DOCX, XLSX, ZIP or "
    "e-mail. A folder stands for the files in it. A bad row is named on stderr and left "
    "out, and the exit status is then 1."
)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

name = click.argument("name", callback=lambda ctx, param, value: require_name(value))
agent = click.option(
    "--agent", metavar="NAME", help="Which of the app's agents, if it has several."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def files(command: F) -> F:
    return _files(command, "FILE...")


def optional_files(command: F) -> F:
    return _files(command, "[FILE]...")


def _files(command: F, metavar: str) -> F:
    path = click.Path(exists=True, allow_dash=True)
    for decorate in (
        click.option("--whole-row", is_flag=True, help="Send the whole row, as JSON."),
        click.option("--id-field", default="id", show_default=True, help="The field with the id."),
        click.option(
            "--text-field", default="text", show_default=True, help="The field with the document."
        ),
        click.argument(
            "files", metavar=metavar, nargs=-1, required=metavar == "FILE...", type=path
        ),
    ):
        command = decorate(command)
    return command


def headers(help: str) -> Callable[[F], F]:
    return click.option(
        "--header", "headers", multiple=True, metavar="NAME=VALUE", callback=_headers, help=help
    )


def _headers(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> list[tuple[str, bytes]]:
    pairs = [each.partition("=") for each in given]
    if not all(name and value for name, _, value in pairs):
        raise click.BadParameter("write NAME=VALUE, with neither empty")
    if any(name.lower().startswith("redraft-") for name, _, _ in pairs):
        raise click.BadParameter("headers that start with redraft- are not a document's own")
    if not all(name.isprintable() for name, _, _ in pairs):
        raise click.BadParameter("a header's name must be printable UTF-8 text")
    if len({name for name, _, _ in pairs}) < len(pairs):
        raise click.BadParameter("no document has two values for one header")
    return [(name, os.fsencode(value)) for name, _, value in pairs]


def moment(flag: str, help: str) -> Callable[[F], F]:
    return click.option(flag, metavar="TIME", callback=_parse_moment, help=help)


def _parse_moment(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", text):
        return time.time() - float(ago[1]) * _UNITS[ago[2]]
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("give an age (30m, 2h, 7d) or a time (2026-01-31T09:00)") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
