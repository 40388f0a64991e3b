"""Whether a key that a model wrote is its own spelling of one that the schema has."""

import re

from rapidfuzz import fuzz

_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])")
_PLURAL = re.compile("(?:ies|y|e?s|e)$")


def is_respelt(key: str, name: str) -> bool:
    """`dueDate` for `due_date`, `line` for `lines`, `adress` for `address`."""
    one, other = ("".join(_words(each)) for each in (key, name))
    return re.findall(r"\d", one) == re.findall(r"\d", other) and fuzz.ratio(one, other) >= 85


def is_akin(key: str, name: str) -> bool:
    """As `is_respelt`, and also with a word or two added or left out: `line_items` for `lines`."""
    one, other = ({_PLURAL.sub("", word) or word for word in _words(each)} for each in (key, name))
    is_part = bool(one and other) and (one <= other or other <= one)
    return is_respelt(key, name) or (is_part and len(one ^ other) <= 2)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _BETWEEN_WORDS.split(name[:200]) if word]
