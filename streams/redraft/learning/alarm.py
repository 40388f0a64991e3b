"""Detects a changed stream from the reviews of sure records, by Page's CUSUM test."""

import math

# The drift test looks for this multiple of `max_error`. The break test looks for this error, and
# fires sooner when nearly all records are wrong.
_DRIFT_FACTOR = 3
_BREAK_ERROR = 0.75
# Log odds: those at which more records are audited, and those at which each test fires.
_SUSPECT_LIMIT, _DRIFT_LIMIT, _BREAK_LIMIT = math.log(30), math.log(3000), math.log(20_000)
# Release 0.2 fired sooner. What it withdrew must stay withdrawn.
_DRIFT_LIMIT_OF_0_2 = math.log(100)


class Alarm:
    def __init__(self, max_error: float) -> None:
        self._low, halfway = max_error, (1 + max_error) / 2
        self._highs = min(_DRIFT_FACTOR * max_error, halfway), max(_BREAK_ERROR, halfway)
        self._drift = self._break = 0.0

    @property
    def is_suspect(self) -> bool:
        return self._drift >= _SUSPECT_LIMIT

    def fires_after(self, is_wrong: bool, *, is_from_0_2: bool) -> bool:
        low = self._low
        odds = [high / low if is_wrong else (1 - high) / (1 - low) for high in self._highs]
        self._drift = max(self._drift + math.log(odds[0]), 0)
        self._break = max(self._break + math.log(odds[1]), 0)
        most = _DRIFT_LIMIT_OF_0_2 if is_from_0_2 else _DRIFT_LIMIT
        return self._drift >= most or self._break >= _BREAK_LIMIT
