"""The reader: it learns from one labelled document at a time, and cannot unlearn one."""

from collections.abc import Mapping, Sequence
from typing import Any

from redraft.correction.learn import Slot
from redraft.correction.opinion import Opinion
from redraft.learning.reader.field import Field
from redraft.learning.reader.neighbours import Neighbours
from redraft.learning.reader.search import Search


class Reader:
    """One thread at a time may use it."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self._fields = [Field(slot) for slot in slots if slot.kind]
        self._neighbours = Neighbours()

    def read(self, search: Search) -> Opinion:
        neighbours = self._neighbours.of(search)
        return Opinion([(each.slot, each.read(search, neighbours)) for each in self._fields])

    def learn(self, search: Search, labels: Mapping[str, Any]) -> None:
        """`labels` has JSON values by path. A field that it lacks learns nothing."""
        neighbours, found = self._neighbours.of(search), {}
        for field in self._fields:
            path = field.slot.path
            if path in labels and (own := field.learn(search, neighbours, labels[path])):
                found[path] = own
        self._neighbours.add(search, found)
