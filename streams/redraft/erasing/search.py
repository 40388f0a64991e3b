"""Reads the archive and all of an agent's topics, for the copies that are to be erased."""

import base64
import contextlib
import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field

from redraft.archive import removing
from redraft.archive.database import Database
from redraft.archive.values import Known
from redraft.broker import reading
from redraft.broker.errors import BrokerError, NotAuthorized
from redraft.broker.interface import Broker
from redraft.broker.values import ID_HEADER, ORIGIN_HEADER, Message, TopicPartition, partitions_of
from redraft.correction import backfill
from redraft.correction.erasure import Erasures, Subject
from redraft.correction.job import name_of
from redraft.correction.pieces import Parent, parent_in
from redraft.engine.file_text import FileReader
from redraft.erasing.wanted import Wanted
from redraft.formats import cases, messages, pieces, topic_names
from redraft.formats.checkpoint import Checkpoint
from redraft.topics import dead_letters

_JOBS = (*topic_names.HOPS, "review")
# Lessons come last. Those of earlier releases have no key, and are found by their origins.
_KINDS = ("input", topic_names.BACKFILL, *_JOBS, *topic_names.ENDS, "reviewed")


@dataclass(slots=True)
class Copies:
    count: int = 0
    newest_at: float = 0


@dataclass(slots=True)
class Findings:
    """Of the archive and the topics together."""

    # By origin, each document's id.
    origins: dict[str, str] = field(default_factory=dict)
    # The origins that the erasure does not cover, and those that went to a review.
    uncovered: set[str] = field(default_factory=set)
    reviewed: set[str] = field(default_factory=set)
    # The parents of the documents that are an inbox's pieces.
    parents: set[Parent] = field(default_factory=set)
    archived: int = 0
    # Their names in the archive, and so their folders in the store.
    names: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    # The files that other documents on the topics refer to.
    others_files: set[str] = field(default_factory=set)
    copies: dict[str, Copies] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)

    # By case: the decision that ends it if it still waits, and what replaces its case and lesson.
    withdrawals: dict[bytes | None, Message] = field(default_factory=dict)
    blanks: dict[tuple[str, bytes | None], Message] = field(default_factory=dict)
    # Dead letters by origin. Each keeps only its id and its origin.
    letters: dict[str, Message] = field(default_factory=dict)


class Search:
    def __init__(self, wanted: Wanted, at: float, erasures: Erasures, files: FileReader) -> None:
        """`erasures` must include this search's own, which was noted at the time `at`."""
        self.found = Findings()
        self._wanted, self._at, self._erasures, self._files = wanted, at, erasures, files
        self._read_epochs: dict[TopicPartition, int] = {}

    def read_archive(self, database: Database) -> None:
        wanted, found = self._wanted, self.found
        asked = database, wanted.agent, sorted(wanted.own_ids), wanted.key
        matches = (removing.matching(*asked, each) for each in wanted.header_choices)
        for original, kept_at in itertools.chain.from_iterable(matches):
            if self._select(original.subject, is_earlier=kept_at <= self._at):
                found.archived += 1
                found.names.add(original.name)
                found.files.update(filter(None, [original.file]))

    def _select(self, subject: Subject, *, is_earlier: bool) -> bool:
        """Note the document if it is to be erased. `is_earlier` says it predates the erasure."""
        if subject.origin in self.found.origins:
            return True
        if not self._wanted.matches(subject):
            return False
        if not self._erasures.cover(subject):
            if not is_earlier:
                return False
            self.found.uncovered.add(subject.origin)
        self.found.origins[subject.origin] = subject.id
        self.found.parents.update(filter(None, [parent_in(subject.headers)]))
        return True

    async def read_topics(
        self,
        broker: Broker,
        counts: Mapping[str, int],
        agents: Mapping[str, Known],
        ends: Mapping[str, Sequence[int]],
    ) -> None:
        """`ends` has the input topics' end offsets, as they were at the erasure."""
        known = agents.get(self._wanted.agent, Known())
        source = known.source
        if known.group and known.has_store and (keys := partitions_of(counts, list(ends))):
            async with broker.client() as client:
                commits = await client.commits(known.group, keys)
            self._read_epochs = {k: Checkpoint.read(v).read_epoch for k, v in commits.items()}
        kinds = dict(zip(topic_names.of(self._wanted.agent, _KINDS), _KINDS, strict=True))
        for topic, kind in (({source: "input"} if source else {}) | kinds).items():
            try:
                async for message in _messages_of(broker, counts, topic):
                    self._note(message, kind, ends.get(topic, ()))
            except NotAuthorized:
                self.found.unreadable.append(topic)
        if self.found.files and counts:
            await self._read_others(broker, agents)

    async def _read_others(self, broker: Broker, agents: Mapping[str, Known]) -> None:
        """`publish` names a file by its bytes, so another agent's backlog may have the same one."""
        async with broker.client() as client:
            counts = await client.partition_counts()
        inputs = [(x.removesuffix(".input"), x) for x in counts if x.endswith(".input")]
        inputs += [(x.removesuffix(".backfill"), x) for x in counts if x.endswith(".backfill")]
        inputs += [(name, each.source) for name, each in agents.items() if each.source]
        for agent, topic in (each for each in inputs if each[0] != self._wanted.agent):
            with contextlib.suppress(NotAuthorized):
                async for each in _messages_of(broker, counts, topic):
                    self._note_other(each, messages.subject_of(agent, each, is_input=True))

    def _note_other(self, message: Message, subject: Subject) -> None:
        file = self._files.named_in(message.value or b"", subject.headers)
        if file and not self._erasures.cover(subject):
            self.found.others_files.add(file)

    def _note(self, message: Message, kind: str, ends: Sequence[int]) -> None:
        found, at = self.found, message.partition
        subject = messages.subject_of(self._wanted.agent, message, is_input=kind == "input")
        if kind == topic_names.BACKFILL:
            if not message.value:
                return  # It only names a document of the archive.
            # A file's document counts as older than every erasure.
            origin = backfill.origin_of(0, message.place)
            subject, kind = subject._replace(origin=origin, key=message.id.encode()), "input"
        is_earlier = at < len(ends) and message.offset < ends[at]
        is_earlier |= kind != "input" and message.timestamp <= self._at
        # A replay may have read its letter just before the erasure.
        is_earlier |= kind == "input" and message.count(messages.REPLAYS) > 0
        if not self._select(subject, is_earlier=is_earlier):
            if kind == "input":
                self._note_other(message, subject)
            return
        # A worker may have saved work in the store, and died before its first hop ended.
        read_epoch = self._read_epochs.get(TopicPartition(message.topic, at), 0)
        if read_epoch := pieces.read_epoch_of(message, read_epoch):
            found.names.add(name_of(subject.agent, subject.origin, read_epoch))
        if self._has_content(message, kind, subject):
            copies = found.copies.setdefault(message.topic, Copies())
            copies.count += 1
            copies.newest_at = max(copies.newest_at, message.timestamp)

    def _has_content(self, message: Message, kind: str, subject: Subject) -> bool:
        """Whether the message still holds content. It also notes what is to be done about it."""
        found, value = self.found, message.value
        if kind in topic_names.REVIEWS and not self._note_review(message, kind):
            return False
        if kind in _JOBS:
            job = messages.read_hop(message).job
            found.names.add(name_of(subject.agent, job.origin, job.read_epoch))
            if job.is_erased:
                return False
            if kind == "review":
                key = cases.step_key((message.key or b"").decode(errors="replace"))
                if (waits := job.progress.get(key)) and waits.is_with_person:
                    found.withdrawals[message.key] = cases.write_withdrawal(subject.agent, job, key)
            value = _bytes(job.raw)
        elif kind == "dead-letter":
            if (letter := dead_letters.read(message)).reason == "erased":
                return False
            names = [each for each in message.headers if each[0] in (ID_HEADER, ORIGIN_HEADER)]
            found.letters[message.origin] = Message(message.topic, None, None, names)
            value = _bytes(letter.document_base64)
        if value and (file := self._files.named_in(value, subject.headers)):
            found.files.add(file)
        return message.value is not None

    def _note_review(self, message: Message, kind: str) -> bool:
        """False for one that has been blanked, which leaves nothing to do for its case."""
        found, lesson = self.found, cases.read_lesson(message) if kind == "reviewed" else None
        found.reviewed.add(message.origin)
        is_blank = lesson.is_erased if lesson else cases.is_erased(message)
        if lesson or is_blank:
            found.withdrawals.pop(message.key, None)
        if is_blank:
            found.blanks.pop((kind, message.key), None)
        else:
            # The first lesson is the one that won.
            found.blanks.setdefault((kind, message.key), cases.erased(message))
        return not is_blank


async def _messages_of(
    broker: Broker, counts: Mapping[str, int], topic: str
) -> AsyncIterator[Message]:
    """A topic that has been deleted since `counts` holds nothing more, and that is no failure."""
    try:
        async for batch in reading.read(broker, partitions_of(counts, [topic])):
            for message in batch:
                yield message
    except NotAuthorized:
        raise
    except BrokerError:
        async with broker.client() as client:
            if topic in await client.partition_counts():
                raise


def _bytes(text: str | None) -> bytes | None:
    with contextlib.suppress(ValueError):
        return base64.b64decode(text or "")
    return None
