"""What the reader that learns makes of a document, and how that compares with a draft."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from redraft.correction.learn import LEFT_OUT, Slot
from redraft_validators.labels import agrees


class Suggestion(NamedTuple):
    # As an answer would give it. None if the document has no such value.
    value: Any
    chance: float
    # The value as it is written, with the words beside it.
    quote: str
    # Whether no value is given by leaving the field out, and not as null.
    is_left_out: bool = False


class Compared(NamedTuple):
    """One field of a draft."""

    path: str
    value: Any
    # The chance that the draft's value is right.
    chance: float
    # The reader's own choice, if that is another.
    other: Suggestion | None


class Opinion(NamedTuple):
    # Each field that it can read, with the likeliest choices first.
    fields: Sequence[tuple[Slot, Sequence[Suggestion]]]
    # The answer to compare with, before any validator changed it.
    draft: Any = None

    @property
    def confidence(self) -> float:
        """The chance that the reader's own record is wholly right."""
        return math.prod(choices[0].chance if choices else 0 for _, choices in self.fields)

    @property
    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for slot, choices in self.fields:
            slot.put(
                record, choices[0].value if choices and not choices[0].is_left_out else LEFT_OUT
            )
        return record

    def compared(self) -> Iterator[Compared]:
        for slot, choices in self.fields:
            value = slot.value_in(self.draft)
            own = next((x for x in choices if agrees(value, x.value, slot.shape)), None)
            other = choices[0] if choices and choices[0] is not own else None
            yield Compared(slot.path, value, own.chance if own else 0, other)

    def others(self, least: float) -> Iterator[tuple[Compared, Suggestion]]:
        """The fields for which it would give another value, with at least that chance."""
        for each in self.compared():
            if each.other and each.other.value is not None and each.other.chance >= least:
                yield each, each.other
