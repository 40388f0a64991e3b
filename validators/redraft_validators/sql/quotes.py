"""SQLite reads an unknown "name" as a string, which lets a misspelt column through."""

import re
from collections.abc import Collection

from rapidfuzz import process
from rapidfuzz.distance import OSA

_TOKEN = re.compile(
    r"""--[^\n]*+|/\*.*?(?:\*/|\Z)|"(?:[^"]|"")*+"?|'[^']*+'?|`[^`]*+`?|\[[^\]]*+\]?|\w++|\S""",
    re.DOTALL,
)
_BEFORE_A_VALUE = {"=", "<", ">", "|", "like", "glob", "between", "then", "else", "escape", "is"}


def pin_names(query: str, columns: Collection[str]) -> str:
    """`query` with backticks in place of the double quotes that must mean a name.

    Double quotes stay only where a value is expected, around text unlike any of `columns`.
    """
    pieces = []
    position = 0
    previous = ""
    between = False
    # For each open bracket, the word before it.
    brackets: list[str] = []
    for found in _TOKEN.finditer(query):
        token = found[0].lower()
        if token.startswith(("--", "/*")):
            continue
        if len(token) > 1 and token[0] == token[-1] == '"':
            name = found[0][1:-1].replace('""', '"')
            value = (
                previous in _BEFORE_A_VALUE
                or (previous == "and" and between)
                or (previous in ("(", ",") and brackets[-1:] == ["in"])
                or not any(character.isalpha() for character in name)
                or "%" in name
            )
            if not value or _resembles(name.lower(), columns):
                pieces += [query[position : found.start()], "`", name.replace("`", "``"), "`"]
                position = found.end()
        if token == "(":
            brackets.append(previous)
        elif token == ")":
            del brackets[-1:]
        elif token == "select" and brackets:
            brackets[-1] = token
        between = token == "between" or (between and previous != "and")
        previous = token
    return "".join(pieces) + query[position:]


def _resembles(name: str, columns: Collection[str]) -> bool:
    near = process.extractOne(name, columns, scorer=OSA.distance, processor=str.lower)
    return near is not None and len(name) > 3 and near[1] == 1
