"""Lines of bounded length."""

from collections.abc import Iterator
from typing import TextIO

from redraft.datasets.rows import MAX_ROW_CHARS


def numbered(file: TextIO) -> Iterator[tuple[int, str | None]]:
    """Each line with its number. None stands for one that is too long to hold."""
    number = 0
    while line := file.readline(MAX_ROW_CHARS):
        number += 1
        too_long = False
        while len(line) == MAX_ROW_CHARS and not line.endswith("\n"):
            too_long, line = True, file.readline(MAX_ROW_CHARS)
        # Files joined with `cat` have a byte-order mark where each began.
        yield number, None if too_long else line.removeprefix("\ufeff")
