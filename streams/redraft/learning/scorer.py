"""The chance that a value is right: a logistic regression on its signals, learnt from reviews."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from redraft.learning.signals import Signals
from redraft_validators import Output

# Before any review. They were chosen by judgement, and only have to point the right way.
_INITIAL_WEIGHTS = {
    "bias": 1.0,
    "absent": -1.5,
    "empty": -0.5,
    "corrected": -0.5,
    "unread": -0.5,
    "was_wrong": -1.0,
    "ends_line": 0.5,
    "alike": 0.5,
    "same_value": 2.5,
    "passed_over": -3.0,
    "same_label": 2.0,
    "other_label": -2.5,
    "doubt": -2.5,
    "sure": 1.5,
    "read": 1.0,
    "read_surely": 3.0,
    "read_hardly": -1.5,
    "read_other": -2.5,
}
_LEARNING_RATE = 0.5
# AdaGrad's steps shrink for ever. This limit keeps them large enough to follow a change.
_MAX_SQUARES = 25


class Scorer:
    """A field has weights of its own, on top of those that all fields share."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._weights = defaultdict(float, {("", k): v for k, v in _INITIAL_WEIGHTS.items()})
        self._squares: defaultdict[tuple[str, str], float] = defaultdict(lambda: 0.5)

    def score(self, signals: Mapping[str, Signals]) -> tuple[float, dict[str, float]]:
        """The record's confidence, and each path's. A list's field counts by its worst item."""
        fields, worst = {}, defaultdict[str, float](lambda: 1)
        for path, own in signals.items():
            column = self._output.label(path)
            fields[path] = chance = self._chance(column, own)
            worst[column] = min(worst[column], chance)
        return round(math.prod(worst.values()), 4), {k: round(v, 4) for k, v in fields.items()}

    def learn(self, signals: Mapping[str, Signals], wrong: Collection[str]) -> None:
        for path, own in signals.items():
            column = self._output.label(path)
            miss = (path not in wrong) - self._chance(column, own)
            for key, value in _terms(column, own):
                square = min(self._squares[key] + (miss * value) ** 2, _MAX_SQUARES)
                self._squares[key] = square
                self._weights[key] += _LEARNING_RATE * miss * value / math.sqrt(square)

    def _chance(self, column: str, signals: Signals) -> float:
        total = sum(self._weights.get(key, 0) * value for key, value in _terms(column, signals))
        return 1 / (1 + math.exp(-max(total, -30)))


def _terms(column: str, signals: Signals) -> Iterator[tuple[tuple[str, str], float]]:
    for name, value in (*signals.items(), ("bias", 1)):
        yield (f".{column}", name), value
        if ":" not in name:
            yield ("", name), value
