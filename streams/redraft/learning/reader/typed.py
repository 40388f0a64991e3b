"""Numbers and dates as candidates. `Grounded`'s parsers find them."""

from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import regex

from redraft.learning.reader.candidates import Candidates
from redraft.learning.reader.features import Floats, Ints, distinct, feature, hashed
from redraft.learning.reader.page import Page, shape_of
from redraft_validators.grounding.view import Span

_LEADING_DIGITS = regex.compile(r"\d\d?")
_WHOLE_PART = regex.compile(r"9[9,.' ]*(?=[.,]9+$)|9+$")
# Sums are looked for among this many numbers on each side.
_NEIGHBOURS = 4
_NEARER, _FURTHER = np.triu_indices(_NEIGHBOURS, 1)


def candidates(page: Page, places: Iterable[tuple[Decimal | date, Span]]) -> Candidates:
    """A place that can be read in two ways comes twice. Which way is meant is learnt."""
    written = sorted((span, value, page.text[slice(*span)]) for value, span in places)
    known = {each: _readings(*each) for each in {(value, text) for _, value, text in written}}
    rows = [(value, (*span, *how)) for span, value, text in written for how in known[value, text]]
    values = [value for value, _ in rows]
    facts = np.array([row for _, row in rows], int).reshape(-1, 4).T
    spans, (way, shape) = facts[:2], facts[2:]
    found = Candidates(page, values, spans)
    is_glued = (page.starts[found.first] < spans[0]) + 2 * (page.ends[found.last] > spans[1])
    lower, higher = _ranks(found, way)
    of_places = [
        feature("way", way),
        feature("written", way, shape),
        feature("glued", is_glued, page.word[found.first] * (is_glued > 0)),
        feature("lower", way, np.minimum(lower, 3)),
        feature("higher", way, np.minimum(higher, 4)),
    ]
    if values and isinstance(values[0], Decimal):
        of_places += _sums(np.array(values, float), way)
    size, roundness = np.array(list(map(_size, found.values)), int).reshape(-1, 2).T
    order = np.minimum(np.arange(len(size)), 5)
    of_values = [feature("order", order), feature("size", size), feature("round", roundness)]
    before, after = page.anchors_before[:, found.first], page.anchor_after[found.last]
    anchors = np.vstack([before, after, feature("<>", before[-1], after)])
    found.describe(of_places, of_values, feature("", anchors, way))
    return found


def _readings(value: Decimal | date, written: str) -> list[tuple[int, int]]:
    """The hashes of each way to read the value from those characters, and of their shape."""
    shape = shape_of(written)
    if isinstance(value, Decimal):
        ways = [f"{_WHOLE_PART.sub('9', shape)} {value < 0} {value.as_tuple().exponent}"]
    else:
        leading = int(digits[0]) if (digits := _LEADING_DIGITS.match(written)) else 0
        parts = {"day": value.day, "month": value.month, "year": value.year % 100}
        orders = [name for name, part in parts.items() if part == leading] or ["other"]
        # A year of two digits is read in two centuries.
        ways = [f"{order} {value.year // 100}" for order in orders]
    return [(hashed(way), hashed(shape)) for way in ways]


def _size(value: Any) -> tuple[int, int]:
    """Its digits or its year, and how round it is."""
    if isinstance(value, date):
        return value.year, 0
    hundredths = int(value * 100)
    roundness = sum(hundredths % each == 0 for each in (5, 10, 100, 1000))
    return len(str(hundredths)) * (value > 0), roundness


def _ranks(found: Candidates, way: Ints) -> tuple[Ints, Ints]:
    """For each place: how many values that are written in its way are lower, and higher."""
    values: list[Any] = found.values
    rank = np.argsort(np.array(sorted(range(len(values)), key=values.__getitem__), int))
    keys = way << 24 | rank[found.at]
    ordered = distinct(keys)
    own = np.searchsorted(ordered, keys)
    lowest, beyond = np.searchsorted(ordered, [way << 24, (way + 1) << 24])
    return own - lowest, beyond - own - 1


def _sums(values: Floats, way: Ints) -> list[Ints]:
    """For each place: how it follows from the nearest numbers that are written in its way."""
    order = np.argsort(way, kind="stable")
    own, ways = np.where(values, values, np.nan)[order], way[order]

    def beside(side: int) -> Floats:
        wanted = np.arange(len(own)) + side * np.arange(1, _NEIGHBOURS + 1)[:, None]
        at = wanted.clip(0, len(own) - 1)
        return np.where((at == wanted) & (ways[at] == ways), own[at], np.nan)

    before, after = beside(-1), beside(1)
    results = {
        "sum before": before[_NEARER] + before[_FURTHER],
        "sum after": after[_NEARER] + after[_FURTHER],
        "difference before": before[_FURTHER] - abs(before[_NEARER]),
        "difference after": after[_NEARER] - abs(after[_FURTHER]),
    }
    signs = {name: abs(each / own - 1) < 1e-9 for name, each in results.items()}
    for name, each in {"nearly before": before[:1], "nearly after": after}.items():
        signs[name] = (abs(each / own - 1) < 0.02) & (each != own)
    back = np.argsort(order)
    # A value has a sign if any of its places has, so those without all share one feature.
    return [
        feature(name, has := each[:, back].sum(0).clip(0, 1)) * has for name, each in signs.items()
    ]
