"""Feature hashing. It needs no vocabulary, and keeps no text."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# A field has 2**BITS weights.
BITS = 18
_MULTIPLIER = 0x5851F42D4C957F2D


def hashed(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def feature(name: str, first: NDArray[Any], *others: NDArray[Any] | int) -> Ints:
    """For each item, a hash of that name and of the item's values."""
    mixed: Ints = (first + np.int64(hashed(name))) * _MULTIPLIER
    for part in others:
        mixed = (mixed + part) * _MULTIPLIER
    return mixed


def columns(features: Ints) -> Ints:
    """The index of each feature's weight. The top bits are the best mixed."""
    return (features >> (64 - BITS)) & ((1 << BITS) - 1)


def column(name: str) -> int:
    """The same, for a feature that is only a name."""
    return hashed(name) >> (32 - BITS)


def log_bucket(counts: NDArray[Any]) -> Ints:
    """0, 1, 2 for up to 3, 3 for up to 7, and so on."""
    return np.asarray(np.frexp(counts)[1], np.int64)


def shifted(values: Ints, by: int) -> Ints:
    """For each item, the one that is `by` further on, or 0 if there is none."""
    edge = np.zeros(abs(by), np.int64)
    return np.concatenate([edge, values, edge])[abs(by) + by :][: len(values)]


def distinct(values: Ints) -> Ints:
    """The distinct values, sorted. It is several times faster than `np.unique`."""
    ordered = np.sort(values, axis=None)
    return ordered[np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))]
