"""Keeps a reader that knows the latest lessons, in bounded time and memory.

A lesson is only noted when it comes, and is studied later if it is still in the window. So a long
history costs no more than a short one.

A reader cannot unlearn. So once it knows a whole window, a successor learns beside it, and takes
over when it knows one too. After an erasure, a new reader studies the window.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from redraft.correction.learn import LEFT_OUT, Slot
from redraft.correction.opinion import Opinion
from redraft.learning.lookalikes import MAX_CHARS
from redraft.learning.reader.reader import Reader
from redraft.learning.reader.search import Search

# The window ends at whichever is reached first.
LESSONS = 500
CHARS = 2_000_000
# Lessons for each call of `study`, so that it frees its thread soon.
_AT_A_TIME = 10


class _Lesson(NamedTuple):
    number: int
    text: str
    record: Any
    tenant: bytes | None


class _TrainedReader:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self.reader = Reader(slots)
        self.names: set[str] = set()
        self.chars = 0

    @property
    def is_full(self) -> bool:
        return _is_full(len(self.names), self.chars)


class Window:
    """Any thread may use it. A `tenant` of None stands for every tenant."""

    def __init__(self, slots: Sequence[Slot], locale: str | None) -> None:
        self._slots, self._locale = [each for each in slots if each.kind], locale
        # By name, the oldest first.
        self._lessons: OrderedDict[str, _Lesson] = OrderedDict()
        self._chars = 0
        # The reader, and then its successor.
        self._readers: list[_TrainedReader] = []
        # The numbers of the latest lesson that was noted, and that was studied.
        self.noted = self.studied = 0
        self._lock = threading.Lock()

    def add(self, name: str, text: str, record: Any, tenant: bytes | None) -> None:
        """`record` is as the model should write it."""
        if len(text) > MAX_CHARS:
            return
        with self._lock:
            self._drop(name)
            while _is_full(len(self._lessons), self._chars):
                self._drop(next(iter(self._lessons)))
            self.noted += 1
            self._lessons[name] = _Lesson(self.noted, text, record, tenant)
            self._chars += len(text)

    def remove(self, name: str) -> None:
        with self._lock:
            self._drop(name)
            if any(name in each.names for each in self._readers):
                self._readers, self.studied = [], 0

    def study(self) -> None:
        """Learn a few of the lessons that are only noted."""
        with self._lock:
            new = [each for each in self._lessons.items() if each[1].number > self.studied]
            for name, lesson in new[:_AT_A_TIME]:
                self.studied = lesson.number
                self._teach(name, lesson)
            if len(new) <= _AT_A_TIME:
                self.studied = self.noted

    def read(self, text: str, tenant: bytes | None) -> Opinion | None:
        """None if it has studied nothing, or the text is too long."""
        with self._lock:
            if not self._readers or len(text) > MAX_CHARS:
                return None
            return self._readers[0].reader.read(Search(text, tenant, self._locale))

    def _teach(self, name: str, lesson: _Lesson) -> None:
        if not self._readers or self._readers[-1].is_full:
            self._readers = [*self._readers[-1:], _TrainedReader(self._slots)]
        search = Search(lesson.text, lesson.tenant, self._locale)
        labels = {slot.path: slot.value_in(lesson.record, LEFT_OUT) for slot in self._slots}
        for trained in self._readers:
            trained.names.add(name)
            trained.chars += len(lesson.text)
            trained.reader.learn(search, labels)

    def _drop(self, name: str) -> None:
        if lesson := self._lessons.pop(name, None):
            self._chars -= len(lesson.text)


def _is_full(lessons: int, chars: int) -> bool:
    return lessons >= LESSONS or chars >= CHARS
