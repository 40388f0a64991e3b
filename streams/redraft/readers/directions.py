"""Puts Hebrew and Arabic in reading order. A page has them as they are drawn, left to right."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

_LEFTWARD = re.compile(r"(?=[^\W\d])[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_LETTER = re.compile(r"[^\W\d_]")
_NUMBER_MARKS = set(".,:/-%")


def has_leftward(text: str) -> bool:
    return not text.isascii() and bool(_LEFTWARD.search(text))


def is_leftward(texts: Iterable[str]) -> bool:
    """Whether most of the letters run from right to left."""
    text = "".join(texts)
    return has_leftward(text) and 2 * len(_LEFTWARD.findall(text)) >= len(_LETTER.findall(text))


def words_in_order(words: Sequence[T], text_of: Callable[[T], str]) -> list[T]:
    leftward = is_leftward(map(text_of, words))

    def is_against(word: T) -> bool | None:
        """Whether it runs against its line. None for a number or a sign."""
        text = text_of(word)
        return has_leftward(text) != leftward if _LETTER.search(text) else None

    ordered = list(words[::-1] if leftward else words)
    lettered = [(at, each) for at, each in enumerate(map(is_against, ordered)) if each is not None]
    for against, group in itertools.groupby(lettered, lambda each: each[1]):
        if against:
            places = [at for at, _ in group]
            stretch = slice(places[0], places[-1] + 1)
            ordered[stretch] = ordered[stretch][::-1]
    return ordered


def letters_in_order(drawn: Sequence[str]) -> str:
    """One word, from its glyphs. Digits and Latin letters inside it still run to the right."""

    def runs_right(at: int) -> bool:
        if drawn[at] in _NUMBER_MARKS:
            return 0 < at < len(drawn) - 1 and drawn[at - 1].isdigit() and drawn[at + 1].isdigit()
        return drawn[at].isalnum() and not has_leftward(drawn[at])

    pieces = []
    for is_rightward, group in itertools.groupby(range(len(drawn)), runs_right):
        glyphs = [drawn[at] for at in group]
        pieces.append("".join(glyphs if is_rightward else reversed(glyphs)))
    # A font may name each letter by the form that it has in its word.
    return unicodedata.normalize("NFKC", "".join(reversed(pieces)))
