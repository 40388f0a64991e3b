"""What an erasure did, and what it left. It claims only what was seen to be done."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from redraft.correction.feedback import clip
from redraft.correction.phrases import iso_time, plural
from redraft.formats.topic_names import BACKFILL, PARKED, REVIEWS, kind_of

# Kafka's default, for a broker that does not say.
_SEGMENT_MS = 7 * 86_400_000
_NEVER_MS = 10**14
_MOST_NAMED = 20


@dataclass(frozen=True, slots=True)
class Remains:
    """The copies that one topic still has."""

    topic: str
    copies: int
    # About when Kafka will have dropped the last. None if it may never, or does not say.
    until: str | None
    note: str


@dataclass(slots=True)
class Receipt:
    agent: str
    at: str
    asked: str
    # Every document that was found, wherever. That includes the copies of earlier erasures.
    documents: int = 0
    ids: list[str] = field(default_factory=list)
    ids_not_found: list[str] = field(default_factory=list)
    archived: int = 0
    # How many of the documents had been shown in other documents' requests.
    lookalikes: int = 0
    waiting_reviews: int = 0
    decided_reviews: int = 0
    dead_letters: int = 0
    store_files: int = 0
    topics: list[Remains] = field(default_factory=list)
    # What it should have reached, and did not. To mend that and erase again is safe.
    failures: list[str] = field(default_factory=list)
    not_reached: list[str] = field(default_factory=list)
    # The receipts for an inbox's pieces, or for pieces' parents. `failures` includes theirs.
    related: list["Receipt"] = field(default_factory=list)

    def in_words(self) -> Iterator[str]:
        yield from self._done()
        for each in self.related:
            yield from ("", *each._done())
        unreached = dict.fromkeys(x for each in (*self.related, self) for x in each.not_reached)
        for title, lines in (("NOT DONE", self.failures), ("Out of reach", unreached)):
            yield from [f"\n{title}:", *(f"  {each}" for each in lines)] if lines else ()

    def _done(self) -> Iterator[str]:
        yield f"Erased {plural(self.documents, 'document')} of {self.agent} at {self.at}."
        yield f"Asked for: those with {clip(self.asked, 400)}."
        if self.ids:
            yield f"Their ids: {few(self.ids)}."
        if self.ids and self.ids_not_found:
            yield f"Not found: {few(self.ids_not_found)}."
        if not self.documents:
            yield "Nothing was found. Check the name, and that each id, key and header is exact."
        done = {
            "Deleted from the archive, with every request and answer": self.archived,
            "Blanked where other documents' requests showed them": self.lookalikes,
            "Taken out of the review queue": self.waiting_reviews,
            "Reviews blanked, so that nothing learns from them": self.decided_reviews,
            "Dead letters that can no longer be listed or replayed": self.dead_letters,
            "Files deleted from the document store": self.store_files,
        }
        yield from (f"  {label}: {count:,}" for label, count in done.items() if count)
        if self.topics:
            yield "\nThese topics still hold copies. redraft will not run, list or replay them."
            yield "Any that had not ended becomes a dead letter with no content."
        yield from (f"  {x.topic}: {plural(x.copies, 'message')}, {x.note}" for x in self.topics)


def remains_on(
    agent: str, topic: str, copies: int, newest_at: float, now: float, configs: Mapping[str, str]
) -> Remains:
    def after(at: float, *milliseconds: int) -> str:
        return iso_time(max(min(at, now + _NEVER_MS / 1000) + sum(milliseconds) / 1000, now))

    kind, policy = kind_of(agent, topic), configs.get("cleanup.policy")
    retention, lag = (int(configs.get(x, -1)) for x in ("retention.ms", "max.compaction.lag.ms"))
    segment = min(int(configs.get("segment.ms", _SEGMENT_MS)), _NEVER_MS)
    until = None
    if not policy:
        note = "for a time that the broker does not tell this login"
    elif kind in REVIEWS and "compact" in policy:
        until = after(now, lag) if 0 <= lag < _NEVER_MS else None
        note = f"until Kafka compacts it, {f'by about {until}' if until else 'at no fixed time'}"
    elif "delete" in policy and 0 <= retention < _NEVER_MS:
        # Kafka deletes a whole segment, once its newest message is old enough.
        until = after(newest_at, retention, segment)
        note = (
            f"until {after(newest_at, retention)} at the earliest, and about {until} at the latest"
        )
    elif kind == PARKED:
        note = "until their tenant has room, and a worker has ended them"
    elif kind == BACKFILL:
        note = "until a worker has come to them"
    elif "compact" in policy:
        note = "until a later message or a tombstone replaces each key"
    else:
        note = "for ever: give the topic a retention.ms"
    return Remains(topic, copies, until, note)


def few(ids: Sequence[str]) -> str:
    more = len(ids) - _MOST_NAMED
    return ", ".join(
        clip(" ".join(x.split()), 100) for x in ids[:_MOST_NAMED]
    ) + f" and {more:,} more" * (more > 0)
