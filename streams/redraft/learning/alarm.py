"""Watches the sure records that people check, for a stream that has changed: Page's CUSUM test."""

import math

# One test is for this many times `max_error`. The other is for this error, and rings sooner when
# nearly all go wrong.
_DRIFTED = 3
_BROKEN = 0.75
# The odds at which more records are audited, and those at which each test rings.
_SUSPECT, _DRIFT_RINGS, _BREAK_RINGS = math.log(30), math.log(3000), math.log(20_000)
# Release 0.2 rang sooner. What it withdrew must stay withdrawn.
_RANG = math.log(100)


class Alarm:
    def __init__(self, max_error: float) -> None:
        self._low, halfway = max_error, (1 + max_error) / 2
        self._highs = min(_DRIFTED * max_error, halfway), max(_BROKEN, halfway)
        self._drift = self._break = 0.0

    @property
    def is_suspect(self) -> bool:
        return self._drift >= _SUSPECT

    def rings_at(self, is_wrong: bool, *, is_of_last_release: bool) -> bool:
        low = self._low
        odds = [high / low if is_wrong else (1 - high) / (1 - low) for high in self._highs]
        self._drift = max(self._drift + math.log(odds[0]), 0)
        self._break = max(self._break + math.log(odds[1]), 0)
        most = _RANG if is_of_last_release else _DRIFT_RINGS
        return self._drift >= most or self._break >= _BREAK_RINGS
