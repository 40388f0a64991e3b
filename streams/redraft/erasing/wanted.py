"""Which documents are to be erased."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from redraft.correction.erasure import Erasure, Subject, marks_of
from redraft.correction.pieces import INBOX, PARENT

RequiredHeaders = Sequence[tuple[str, bytes]]


@dataclass(frozen=True, slots=True)
class Wanted:
    """A document must have one of the ids, if any is given, and the key and every header."""

    agent: str
    ids: frozenset[str] = frozenset()
    key: bytes | None = None
    headers: RequiredHeaders = ()
    # Only the pieces that this inbox sent. The ids are then those of their parents.
    inbox: str | None = None

    def __str__(self) -> str:
        named = [f"the id {' or '.join(sorted(self.ids))}"] if self.ids else []
        named += [] if self.key is None else [f"the key {self.key.decode(errors='replace')}"]
        named += [f"the header {k}={v.decode(errors='replace')}" for k, v in self.headers]
        return f"a parent in {self.inbox} that has " * bool(self.inbox) + " and ".join(named)

    @property
    def own_ids(self) -> frozenset[str]:
        return frozenset() if self.inbox else self.ids

    @property
    def header_choices(self) -> list[RequiredHeaders]:
        """A document must have all the headers of one of these."""
        if not self.inbox:
            return [self.headers]
        parents = [[(PARENT, each.encode())] for each in sorted(self.ids)] or [[]]
        return [[*each, *self.headers, (INBOX, self.inbox.encode())] for each in parents]

    def matches(self, subject: Subject) -> bool:
        id, headers = subject.id, self.headers
        if self.inbox:
            id = subject.headers.get(PARENT, b"").decode(errors="replace")
            headers = [*headers, (INBOX, self.inbox.encode())]
        return (
            (not self.ids or id in self.ids)
            and (self.key is None or self.key == subject.key)
            and all(subject.headers.get(name) == value for name, value in headers)
        )

    def erasures(self, at: float, ends: Mapping[str, Sequence[int]]) -> list[Erasure]:
        ids: Sequence[str | None] = sorted(self.own_ids) or [None]
        every = (marks_of(self.agent, id, self.key, x) for id in ids for x in self.header_choices)
        return [Erasure(tuple(marks), at, ends) for marks in every]
