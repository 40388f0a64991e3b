"""A document as tokens, with the features of what stands before and after each."""

from itertools import islice

import numpy as np
import regex

from redraft.learning.reader.features import Ints, feature, hashed, log_bucket, shifted
from redraft_validators.grounding.fold import LETTER_OR_DIGIT, UNSPACED, fold

# What parts a token from the one before it.
NOTHING, SPACE, CELL, LINE = range(4)
# A document is known by this many of its first distinct tokens.
HEAD = 160

_TOKEN = regex.compile(
    rf"{LETTER_OR_DIGIT}++(?:(?:[.,']|(?<=\d)/(?=\d)){LETTER_OR_DIGIT}++)*+|\S", regex.V1
)
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_DIGIT = regex.compile(r"\d")
_DIGITS = regex.compile(r"\d+(?:,\d+)*")
_WORD = regex.compile(rf"[\p{{L}}\p{{M}}]{{2,}}|{UNSPACED}")
# A word says nothing of a value that is more tokens away.
_REACH = 16
_WORDS_IN_A_LABEL = 4
# In characters.
_QUOTED_BEFORE, _QUOTED_AFTER = 40, 20


def shape_of(text: str) -> str:
    """`RM1,200.50` is `A9,999.99`."""
    return _DIGIT.sub("9", _LETTERS.sub("A", text))[:14]


class Page:
    """Each array has an item for each token, and `before` and `after` a row for each feature."""

    def __init__(self, text: str) -> None:
        self.text = text
        spans = [found.span() for found in _TOKEN.finditer(text)] or [(0, 0)]
        tokens = [text[start:end] for start, end in spans]
        self.starts, self.ends = np.array(spans).T
        facts = {token: _facts(token) for token in dict.fromkeys(tokens)}
        self.folded = [facts[token][0] for token in tokens]
        self.word, self.shape, self.case, is_word, has_digit = np.array(
            [facts[token][1] for token in tokens]
        ).T
        self.is_word, self.has_digit = is_word > 0, has_digit > 0
        telling = (folded for folded, _ in facts.values() if len(folded) > 1 or folded.isalpha())
        self.head = list(map(hashed, islice(dict.fromkeys(telling), HEAD)))

        codes = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
        self.line, tabs = (np.cumsum(np.append(codes, 0) == ord(x))[self.starts] for x in "\n\t")
        is_apart = self.starts[1:] > self.ends[:-1]
        inner = np.where(np.diff(self.line), LINE, np.where(np.diff(tabs), CELL, is_apart))
        # It has one more item, for the end.
        self.gap: Ints = np.concatenate([[LINE], inner, [LINE]])
        self._describe(tabs)

    def __len__(self) -> int:
        return len(self.word)

    def tokens_at(self, characters: Ints) -> Ints:
        return np.maximum(np.searchsorted(self.starts, characters, "right") - 1, 0)

    def quote(self, start: int, end: int) -> str:
        """Those characters with some whole tokens on each side, on one line."""
        first, last = self.tokens_at(np.array([start - _QUOTED_BEFORE, end + _QUOTED_AFTER]))
        return " ".join(self.text[self.starts[first] : self.ends[last]].split())

    def _describe(self, tabs: Ints) -> None:
        gap, gap_after = self.gap[:-1], self.gap[1:]
        row = np.cumsum(gap == LINE) - 1
        column = tabs - tabs[gap == LINE][row]
        label, beside, above, below, first = self._labels(row)
        (a, b, c), values = self._nearest_words(-1)
        (x, y, z), values_after = self._nearest_words(1)
        one_back, two_back, following = (shifted(self.word, by) for by in (-1, -2, 1))
        few = np.minimum(values, 2)
        self.before = np.array(
            [
                feature("gap", gap),
                feature("token", one_back, gap),
                feature("tokens", one_back, two_back),
                *(feature("near", each, few) for each in (a, b, c)),
                feature("two words", a, b, values),
                feature("three words", a, b, c, values),
                feature("cell", label),
                feature("beside", beside),
                feature("above", above, gap),
                feature("row", first),
                feature("line", np.where(row < 8, row, 8 + log_bucket(row))),
                feature("height", 5 * row // (row[-1] + 1)),
                feature("column", np.minimum(column, 4)),
            ]
        )
        self.after = np.array(
            [
                feature("gap after", gap_after),
                feature("token after", following, gap_after),
                *(feature("word after", each) for each in (x, y)),
                feature("words after", x, y, values_after),
                feature("below", below),
            ]
        )
        # Surroundings that are rare enough to find the same place in a document of one layout.
        self.anchors_before = np.array(
            [
                feature("<<<", a, b, c, values),
                feature("^", above, column, one_back),
                feature("<", a, values),
            ]
        )
        self.anchor_after = feature(">>>", x, y, z, values_after)

    def _nearest_words(self, side: int) -> tuple[list[Ints], Ints]:
        """For each token: the three nearest words on that side, and the numbers in between."""
        here, places = np.arange(len(self)), np.flatnonzero(self.is_word)
        far = np.full(3, len(self) + _REACH + 1)
        nearest = np.searchsorted(places, here, "right" if side > 0 else "left") + 3 - (side < 0)
        found = np.concatenate([-far, places, far])[nearest + side * np.arange(3)[:, None]]
        is_near, found = abs(found - here) <= _REACH, found.clip(0, len(self) - 1)
        numbers = np.cumsum(self.has_digit)
        between = abs(numbers[found[0]] - numbers) - self.has_digit * (side < 0)
        return list(self.word[found] * is_near), np.where(is_near[0], between, -1)

    def _labels(self, row: Ints) -> tuple[Ints, ...]:
        """The first words of a token's cell, of the cells around that, and of its row."""
        opens = self.gap[:-1] >= CELL
        cell, firsts = np.cumsum(opens) - 1, np.flatnonzero(opens)
        earlier = np.cumsum(self.is_word) - self.is_word
        order = earlier - earlier[firsts][cell]
        counts = self.is_word & (order < _WORDS_IN_A_LABEL)
        labels = np.append(np.add.reduceat(feature("", self.word, order) * counts, firsts), 0)
        # By row, its first cell. The rows before the first and after the last have no label.
        lefts = np.append(cell[self.gap[:-1] == LINE], [len(firsts), len(firsts) + 1])
        place = cell - lefts[row]

        def in_row(other: Ints) -> Ints:
            return np.asarray(labels[np.minimum(lefts[other] + place, lefts[other + 1] - 1)])

        above = in_row(np.maximum(row - 1, 0)) * (row > 0)
        beside = labels[cell - 1] * (place > 0)
        return labels[cell], beside, above, in_row(row + 1), labels[lefts[row]]


def _facts(token: str) -> tuple[str, tuple[int, int, int, bool, bool]]:
    """The folded token. Then its word's hash, shape's hash, case, `is_word` and `has_digit`."""
    folded = token.lower() if token.isascii() else fold(token)
    case = 1 if token.isupper() else 2 if token[:1].isupper() else 0
    if token.isascii() and token.isalpha():
        return folded, (hashed(folded), 1, case, len(token) > 1, False)
    has_digit = bool(_DIGIT.search(folded))
    # One number is much like another, as a neighbour.
    word = shape_of(_DIGITS.sub("9", folded)) if has_digit else folded
    is_word = bool(_WORD.fullmatch(folded))
    return folded, (hashed(word), hashed(shape_of(folded)), case, is_word, has_digit)
