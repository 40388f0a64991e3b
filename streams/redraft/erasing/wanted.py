"""Which documents are to be erased."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from redraft.correction.erasure import Erasure, Subject, marks_of


@dataclass(frozen=True, slots=True)
class Wanted:
    """A document must have one of the ids, if any is given, and the key and every header."""

    agent: str
    ids: frozenset[str] = frozenset()
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()

    def __str__(self) -> str:
        named = [f"the id {' or '.join(sorted(self.ids))}"] if self.ids else []
        named += [] if self.key is None else [f"the key {self.key.decode(errors='replace')}"]
        named += [f"the header {k}={v.decode(errors='replace')}" for k, v in self.headers]
        return " and ".join(named)

    def matches(self, subject: Subject) -> bool:
        return (
            (not self.ids or subject.id in self.ids)
            and (self.key is None or self.key == subject.key)
            and all(subject.headers.get(name) == value for name, value in self.headers)
        )

    def erasures(self, at: float, ends: Mapping[str, Sequence[int]]) -> list[Erasure]:
        ids: Sequence[str | None] = sorted(self.ids) or [None]
        every = (marks_of(self.agent, id, self.key, self.headers) for id in ids)
        return [Erasure(tuple(marks), at, ends) for marks in every]
