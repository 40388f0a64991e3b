"""Stretches of text as candidates. Each begins and ends with a token."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from redraft.learning.reader.candidates import Candidates
from redraft.learning.reader.features import Ints, distinct, feature, hashed, log_bucket, shifted
from redraft.learning.reader.page import CELL, LINE, NOTHING, Page

_STOPS = frozenset(".,;:")
_MOST_SEARCHES = 32
_INNER_WORDS = 16


class Extent(NamedTuple):
    """How far a text goes: its tokens, and the ends of lines and cells inside it."""

    tokens: int
    breaks: int


class Texts:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._is_stop = np.array([token in _STOPS for token in page.folded])
        goes_on = (page.gap[1:] == NOTHING).tolist()
        # Together they are the page as `loosely` makes it.
        pieces = [
            "" if token in _STOPS and not (is_glued and after[:1].isalnum()) else token
            for token, is_glued, after in zip(
                page.folded, goes_on, [*page.folded[1:], ""], strict=True
            )
        ]
        self._joined = "".join(pieces)
        self._offsets = np.array([0, *accumulate(map(len, pieces))])
        self._edges = set(self._offsets.tolist())
        opens = page.gap[:-1] >= CELL
        ahead = (
            shifted(page.word, by) * (shifted(page.line, by) == page.line) for by in range(1, 6)
        )
        # The features of each token as the start of a text.
        self.features = np.vstack(
            [
                page.before,
                feature("place", np.minimum(page.line, 12), page.gap[:-1]),
                feature("word", page.word),
                feature("shape", page.shape, page.case),
                feature("next", shifted(page.word, 1)),
                *(feature("ahead", each, opens) for each in ahead),
            ]
        )

    def find(self, value: str) -> list[tuple[int, Extent]]:
        """The value's first few places, each by its first token."""
        found, at = [], -1
        for _ in range(_MOST_SEARCHES):
            if (at := self._joined.find(value, at + 1)) < 0:
                break
            if at in self._edges and at + len(value) in self._edges:
                first = int(self._offsets.searchsorted(at, "right")) - 1
                beyond = int(self._offsets.searchsorted(at + len(value)))
                breaks = int((self._page.gap[first + 1 : beyond] >= CELL).sum())
                found.append((first, Extent(beyond - first, breaks)))
        return found

    def candidates(self, likely: Ints, seen: Mapping[str, int], most: Extent) -> Candidates:
        """Those that start at a `likely` token, or where a value that was `seen` stands."""
        page = self._page
        printed = {v: places for v in seen if v in self._joined and (places := self.find(v))}
        known = [at for v in sorted(printed, key=len, reverse=True) for at, _ in printed[v][:2]]
        starts = distinct(np.array([*likely, *known[: len(likely)]], int))
        first = np.repeat(starts, most.tokens)
        last = first + np.tile(np.arange(most.tokens), len(starts))
        first, last = first[last < len(page)], last[last < len(page)]
        is_fit = _sums(page.gap >= CELL, first + 1, last) <= most.breaks
        is_fit &= ~self._is_stop[first] & ~self._is_stop[last]
        is_fit &= self._offsets[last + 1] > self._offsets[first]
        first, last = first[is_fit], last[is_fit]
        edges = zip(self._offsets[first].tolist(), self._offsets[last + 1].tolist(), strict=True)
        values = [self._joined[start:end] for start, end in edges]
        found = Candidates(page, values, np.array([page.starts[first], page.ends[last]]))

        breaks = feature("breaks", *(_sums(page.gap == x, first + 1, last) for x in (LINE, CELL)))
        outline = feature("outline", breaks, page.gap[first], page.gap[last + 1])
        rank = np.full(len(page), 1000)
        rank[likely] = np.arange(len(likely))
        of_places = [breaks, outline, feature("likely", log_bucket(rank[first]))]
        own = list(dict.fromkeys(values))
        times = np.array([seen.get(v, 0) for v in own], int)
        is_part = [v in printed and sum(v in other for other in printed) > 1 for v in own]
        of_values = [
            feature("seen", times > 0),
            feature("often seen", log_bucket(times)),
            feature("part of another", np.array(is_part, int)),
        ]
        ends = page.anchor_after[last], page.gap[last + 1]
        anchors = [feature("", a, b, outline) for a in page.anchors_before[:2, first] for b in ends]
        found.describe([*of_places, *self._inside(first, last)], of_values, np.array(anchors))
        return found

    def _inside(self, first: Ints, last: Ints) -> list[Ints]:
        page = self._page
        brackets = (page.word == hashed("(")).astype(int) - (page.word == hashed(")"))
        return [
            feature("length", np.minimum(last - first, 8)),
            feature("first", page.word[first]),
            feature("last", page.word[last]),
            feature("ending", page.word[last], page.word[last - 1] * (last > first)),
            feature("shapes", page.shape[first], page.shape[last], np.minimum(last - first, 3)),
            feature("cases", page.case[first], page.case[last]),
            feature("digits", np.minimum(_sums(page.has_digit, first, last), 2)),
            feature("brackets", _sums(brackets, first, last)),
            feature("marks", _sums(page.word * ~page.is_word, first, last)),
            *feature("has", page.word[np.minimum(first + np.arange(_INNER_WORDS)[:, None], last)]),
        ]


def _sums(counts: NDArray[Any], first: Ints, last: Ints) -> Ints:
    totals: Ints = np.concatenate([[0], np.cumsum(counts)])
    return totals[last + 1] - totals[first]
