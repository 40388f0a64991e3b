"""The values that a field could have in one document, each with the features of its places."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal

import numpy as np

from redraft.learning.reader.features import BITS, Floats, Ints, columns, distinct, feature
from redraft.learning.reader.page import Page
from redraft_validators.grounding.view import Span

# A text is given as `loosely` makes it.
Value = str | Decimal | date


class Candidates:
    """A value may stand in several places, and has the features of them all."""

    def __init__(self, page: Page, values: Sequence[Value], spans: Ints) -> None:
        """Each place has one of the `values`, and a column of `spans`. They are in order."""
        self.numbers: dict[Value, int] = {}
        # For each place: the number of its value, and its first and last token.
        self.at = np.array([self.numbers.setdefault(v, len(self.numbers)) for v in values], int)
        self.first, self.last = page.tokens_at(spans[0]), page.tokens_at(spans[1] - 1)
        self.values, self.spans = list(self.numbers), spans
        self._page = page

    def describe(self, of_places: list[Ints], of_values: list[Ints], anchors: Ints) -> None:
        """Each argument has rows of features. The words around each place are added here."""
        around = np.vstack([self._page.before[:, self.first], self._page.after[:, self.last]])
        times = np.minimum(np.bincount(self.at), 5)
        own = np.array([*of_values, feature("times", times)])
        placed = distinct(columns(np.vstack([around, *of_places])) | self.at << BITS)
        pairs = np.append(placed, columns(own) | np.arange(len(self.values)) << BITS)
        # Each pair is a value's number, and the column of one of its features.
        self.rows, self.columns = pairs >> BITS, pairs & ((1 << BITS) - 1)

        # A rule is an anchor and one bit: it picks the first place with that anchor, or the last.
        flat, at = (anchors.ravel() >> 34) << 1, np.tile(self.at, len(anchors))
        order = np.argsort(flat, kind="stable")
        flat, at = flat[order], at[order]
        firsts = np.flatnonzero(np.diff(flat, prepend=flat[:1] - 1))
        lasts = np.flatnonzero(np.diff(flat, append=flat[-1:] + 1))
        # The rules are sorted, and `ruled` has the number of the value that each picks.
        self.rules = np.ravel([flat[firsts], flat[firsts] + 1], "F").astype(np.int32)
        self.ruled: Ints = np.ravel([at[firsts], at[lasts]], "F")

    def place_of(self, number: int, scores: Floats) -> Span:
        """The best of a value's places, by the `scores` of the page's tokens."""
        places = np.flatnonzero(self.at == number)
        start, end = self.spans[:, places[np.argmax(scores[self.first[places]])]]
        return int(start), int(end)
