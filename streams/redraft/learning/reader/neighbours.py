"""A document's nearest neighbours among the labelled ones, and what they suggest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from redraft.learning.reader.candidates import Candidates, Value
from redraft.learning.reader.features import Floats, Ints
from redraft.learning.reader.page import HEAD
from redraft.learning.reader.search import Search

# Before any lesson. They only have to point the right way.
INITIAL_WEIGHTS = {"votes": 1, "best rule": 1, "same": 0.5}

_WORD_BUCKETS = 1 << 16
_MOST_NEIGHBOURS = 6
_LEAST_LIKENESS = 0.15


class Found(NamedTuple):
    """How one labelled document had one field's value."""

    # None if it had none.
    value: Value | None
    # Its rules, and those of them that gave the value.
    rules: NDArray[np.int32]
    hits: NDArray[np.int32]


class Neighbour(NamedTuple):
    likeness: float
    # By path.
    fields: Mapping[str, Found]


class Neighbours:
    """Documents are alike by the cosine of their first words, where rare words weigh most."""

    def __init__(self) -> None:
        self._heads = np.zeros((16, HEAD), np.intp)
        self._counts = np.zeros(_WORD_BUCKETS, np.intp)
        self._tenants: list[bytes | None] = []
        self._fields: list[Mapping[str, Found]] = []

    def add(self, search: Search, fields: Mapping[str, Found]) -> None:
        if (count := len(self._fields)) == len(self._heads):
            self._heads = np.vstack([self._heads, np.zeros_like(self._heads)])
        head = _head(search)
        self._heads[count, : len(head)] = head
        self._counts[head] += 1
        self._tenants.append(search.tenant)
        self._fields.append(fields)

    def of(self, search: Search) -> list[Neighbour]:
        """The most alike first. Each is of the same tenant, or of all."""
        count, head = len(self._fields), _head(search)
        heads = self._heads[:count]
        rarity = np.log((count + 2) / np.arange(1, count + 2)) ** 2
        weights, own = rarity[self._counts], np.zeros(_WORD_BUCKETS)
        weights[0], own[head] = 0, weights[head]
        sizes = np.sqrt(weights[heads].sum(1) * own.sum())
        likeness = own[heads].sum(1) / np.maximum(sizes, 1e-9)
        likeness *= [each is None or each == search.tenant for each in self._tenants]
        best = np.argsort(likeness, kind="stable")[::-1][:_MOST_NEIGHBOURS]
        return [
            Neighbour(likeness[x], self._fields[x]) for x in best if likeness[x] > _LEAST_LIKENESS
        ]


def _head(search: Search) -> Ints:
    # 0 is kept for padding a short head.
    return np.array([each % (_WORD_BUCKETS - 1) + 1 for each in search.page.head], int)


def hints(found: Candidates, neighbours: Sequence[Neighbour], path: str) -> dict[str, Floats]:
    """By feature name, its amount for each value. The last item is for having no value."""
    count, rules = len(found.values), found.rules
    hit, tried = np.zeros((2, len(rules)))
    same, nearest, best = np.zeros((3, count + 1))
    known = [
        (neighbour.likeness, neighbour.fields[path])
        for neighbour in neighbours
        if path in neighbour.fields
    ]
    for order, (likeness, theirs) in enumerate(known):
        hit[_shared(rules, theirs.hits)] += likeness**2
        tried[_shared(rules, theirs.rules)] += likeness**2
        number = count if theirs.value is None else found.numbers.get(theirs.value)
        if number is not None:
            same[number] += likeness**2
            nearest[number] += not order
    used = np.flatnonzero(hit)
    hit, tried, ruled = hit[used], tried[used], found.ruled[used]
    votes = np.bincount(ruled, hit * (hit / tried) ** 3, count + 1)
    np.maximum.at(best, ruled, 2 * hit - tried)
    total = sum(likeness**2 for likeness, _ in known) + 0.1
    level = int(known[0][0] * 4) if known else -1
    return {
        "votes": 2 * votes / (votes.sum() + 0.1),
        "best rule": 2 * best / total,
        "same": 2 * same / total,
        f"most votes {level}": 1.0 * (votes == votes.max()) * (votes > 0),
        f"same as nearest {level}": nearest,
    }


def _shared(rules: NDArray[np.int32], others: NDArray[np.int32]) -> Ints:
    """The indexes in `rules` of those that are also in `others`."""
    at = np.searchsorted(rules, others)
    is_inside = at < len(rules)
    return np.extract(rules[at[is_inside]] == others[is_inside], at[is_inside])
