"""What every file format is read into."""

from dataclasses import dataclass
from typing import Any

# Far above any document, so that an oversized one is still a row, and is refused as a document.
MAX_ROW_CHARS = 16 * 2**20
TOO_LONG = f"the row has over {MAX_ROW_CHARS:,} characters"


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class BadRow:
    line: int
    problem: str


@dataclass(frozen=True, slots=True)
class Remark:
    """Something that the user should know, and that loses no row."""

    line: int
    text: str


def same_name(name: str, other: str) -> bool:
    return name.strip().casefold() == other.strip().casefold()
