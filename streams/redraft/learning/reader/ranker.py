"""One softmax over a document's candidates, learnt by AdaGrad."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from redraft.learning.reader.features import BITS, Floats, Ints

_LEARNING_RATE = 0.2
_INITIAL_SQUARE = 0.5
# Each step leaves out this share of the features, so that no few of them decide alone.
_DROPOUT = 0.3
# Each lesson also trains, with this weight, as if the right candidate were missing. Else the next
# best would always look sure.
_NOT_FOUND_SHARE = 0.02
# A candidate whose chance is this near to right teaches nothing.
_NEGLIGIBLE = 1e-3


class Options(NamedTuple):
    """A sparse matrix, with a row for each candidate and a column for each feature."""

    size: int
    rows: NDArray[Any]
    columns: NDArray[Any]
    amounts: NDArray[Any]
    # XORed into a column to find a tenant's own weights, which add to the shared ones. 0 for none.
    salt: int

    def only(self, kept: Ints) -> "Options":
        """Those few candidates, in that order, in little memory."""
        numbers = np.full(self.size, -1)
        numbers[kept] = np.arange(len(kept))
        rows = numbers[self.rows]
        is_kept = rows >= 0
        return Options(
            len(kept),
            rows[is_kept].astype(np.uint8),
            self.columns[is_kept].astype(np.int32),
            self.amounts[is_kept].astype(np.float16),
            self.salt,
        )


class Ranker:
    def __init__(self) -> None:
        self.weights = np.zeros(1 << BITS, np.float32)
        self._squares = np.zeros(1 << BITS, np.float32)
        self._random = np.random.default_rng(0)

    def weigh(self, columns: NDArray[Any], salt: int) -> NDArray[np.float32]:
        shared: NDArray[np.float32] = self.weights[columns]
        return shared + self.weights[columns ^ salt] if salt else shared

    def scores(self, options: Options) -> Floats:
        terms = self.weigh(options.columns, options.salt) * options.amounts
        return np.bincount(options.rows, terms, options.size).astype(float)

    def learn(self, options: Options, right: list[int], unfound: int | None = None) -> None:
        """Any of the `right` ones will do. Without those, `unfound` would be right."""
        is_used = self._random.random(1024) >= _DROPOUT
        shares = (is_used / (1 - _DROPOUT))[options.columns & 1023]
        options = options._replace(amounts=options.amounts * shares)
        scores = self.scores(options)
        misses = -softmax(scores)
        misses[right] += softmax(scores[right])
        if unfound is not None and unfound not in right:
            scores[right] = -np.inf
            misses -= _NOT_FOUND_SHARE * softmax(scores)
            misses[unfound] += _NOT_FOUND_SHARE
        entries = np.flatnonzero((abs(misses) > _NEGLIGIBLE)[options.rows])
        columns, inverse = np.unique(options.columns[entries] ^ options.salt, return_inverse=True)
        steps = np.bincount(inverse, misses[options.rows[entries]] * options.amounts[entries])
        self._squares[columns] += steps * steps
        self.weights[columns] += (
            _LEARNING_RATE * steps / np.sqrt(_INITIAL_SQUARE + self._squares[columns])
        )


def softmax(scores: Floats) -> Floats:
    powers: Floats = np.exp(scores - scores.max())
    return powers / float(powers.sum())
