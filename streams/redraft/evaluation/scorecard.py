"""Counts how often records, their fields and their attempts agree with the labels."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from redraft.datasets.rows import same_name
from redraft.evaluation import intervals
from redraft_validators import Output
from redraft_validators.labels import DateOrder, agrees, agrees_at, can_agree, is_ambiguous_date
from redraft_validators.schema.paths import below
from redraft_validators.schema.shape import ANY

WHOLE = "(record)"
_MAX_EXAMPLES = 20


class Scorecard:
    def __init__(self, output: Output | None, order: DateOrder | None) -> None:
        """Without an `output`, as for a workflow, a value's type is that of its JSON."""
        self._shape = output.shape if output else ANY
        self._order = order
        self._trials: list[tuple[int, bool]] = []
        self._ends: Counter[str] = Counter()
        self._fields: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._attempts: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._ignored: set[str] = set()
        self._ambiguous = 0
        self._examples: list[dict[str, Any]] = []

    def usable(self, labels: Any) -> dict[str, Any]:
        """The labels that name a field of the record and fit it, under that field's own name."""
        misfits = self.misfits(labels)
        return {name: label for name, label in self._named(labels).items() if name not in misfits}

    def misfits(self, labels: Any) -> dict[str, Any]:
        """The labels that no value of their field could agree with."""
        named = self._named(labels).items()
        return {k: v for k, v in named if k != WHOLE and not can_agree(v, below(self._shape, k))}

    def _named(self, labels: Any) -> dict[str, Any]:
        if not isinstance(labels, dict):
            return {WHOLE: labels}
        if any(form.kind == "any" or form.extra for form in self._shape):
            return labels
        known = {name: field.key for form in self._shape for name, field in form.spellings.items()}
        found = {}
        for key, label in labels.items():
            names = [key] if key in known else [name for name in known if same_name(name, key)]
            if names:
                found[known[names[0]]] = label
            else:
                self._ignored.add(key)
        return found

    def add(
        self,
        id: str,
        labels: dict[str, Any],
        *,
        is_validated: bool,
        record: Any,
        tokens: int,
        answers: Sequence[Any] = (),
        is_reviewed: bool = False,
    ) -> bool:
        """Returns whether it is correct.

        `record` and each of the `answers` are JSON data, or None for an unreadable answer.
        """
        right = self._right(record, labels) if is_validated else set()
        end = "gave_up" if not is_validated else "correct" if right == set(labels) else "wrong"
        end = "reviewed" if is_reviewed else end
        self._ends[end] += 1
        self._trials.append((tokens, end == "correct"))
        for name, label in labels.items():
            self._fields[name].update(labelled=1, validated=is_validated, correct=name in right)
            self._ambiguous += self._order is None and is_ambiguous_date(label)
        if end == "wrong" and len(self._examples) < _MAX_EXAMPLES:
            differing = {name: label for name, label in labels.items() if name not in right}
            self._examples.append({"id": id, "expected": differing, "record": record})

        rights = [self._right(answer, labels) for answer in answers]
        for number, (before, after) in enumerate(itertools.pairwise([*rights[:1], *rights]), 1):
            self._attempts[number].update(
                answers=1,
                correct=after == set(labels),
                mended=len(after - before),
                broke=len(before - after),
            )
        return end == "correct"

    def report(self, *more_ends: str) -> dict[str, Any]:
        total, correct = len(self._trials), self._ends["correct"]
        tokens = sum(cost for cost, _ in self._trials)
        ends = {end: self._ends[end] for end in ("correct", "wrong", "gave_up", *more_ends)}
        return {
            "documents": total,
            **ends,
            "tokens": tokens,
            "tokens_per_correct": round(tokens / correct, 1) if correct else None,
            "intervals": {
                **{end: intervals.share(count, total) for end, count in ends.items()},
                "tokens_per_correct": intervals.cost_per_success(self._trials),
            },
            "fields": {
                name: {
                    **{key: int(counts[key]) for key in ("labelled", "validated", "correct")},
                    "interval": intervals.share(counts["correct"], counts["validated"]),
                }
                for name, counts in self._fields.items()
            },
            "attempts": [
                {"attempt": number}
                | {key: int(counts[key]) for key in ("answers", "correct", "mended", "broke")}
                for number, counts in sorted(self._attempts.items())
            ],
            "ignored_labels": sorted(self._ignored),
            "ambiguous_dates": self._ambiguous,
            "wrong_examples": sorted(self._examples, key=lambda example: example["id"]),
        }

    def _right(self, record: Any, labels: dict[str, Any]) -> set[str]:
        return {
            name
            for name, label in labels.items()
            if (
                agrees(record, label, self._shape, self._order)
                if name == WHOLE
                else agrees_at(record, name, label, self._shape, self._order)
            )
        }
