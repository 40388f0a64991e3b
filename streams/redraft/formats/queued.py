"""A message on `.backfill`: the id of an archived document, or else a file's document itself."""

import hashlib
from dataclasses import dataclass

from redraft.broker.values import ID_HEADER, Message
from redraft.correction.document import Headers
from redraft.formats import topic_names
from redraft.formats.messages import FORMAT_HEADER, REPLAYS

BACKFILL = "redraft-backfill"
# On what a backfill wrote for an archived document: the origin of the record that it had.
REPLACES = "redraft-replaces"
_RUN = "redraft-run"
# The document is in the archive, where it has about this size.
_ARCHIVED = "redraft-archived"


@dataclass(frozen=True, slots=True)
class Queued:
    id: str
    backfill: str
    # Which run of the command sent it.
    run: int = 0
    # None if the message holds the document.
    size: int | None = None
    # How often it has failed in this backfill, and been replayed.
    replays: int = 0


def write(agent: str, queued: Queued, value: bytes = b"", headers: Headers = ()) -> Message:
    """Keyed by the id, so that one worker gets all messages for an id, and runs them in turn."""
    own = {ID_HEADER: queued.id, FORMAT_HEADER: 3, BACKFILL: queued.backfill}
    own |= {_RUN: queued.run, _ARCHIVED: queued.size, REPLAYS: queued.replays or None}
    stamp = [(name, str(each).encode()) for name, each in own.items() if each is not None]
    key = hashlib.sha256(queued.id.encode()).hexdigest()[:32].encode()
    return Message(f"{agent}.{topic_names.BACKFILL}", key, value, [*headers, *stamp])


def read(message: Message) -> Queued:
    size = message.count(_ARCHIVED) if message.header(_ARCHIVED) else None
    name = message.header(BACKFILL) or ""
    return Queued(message.id, name, message.count(_RUN), size, message.count(REPLAYS))


def size_of(message: Message) -> int:
    """Roughly how many bytes its document takes in a worker's memory."""
    return max(len(message.value or b""), message.count(_ARCHIVED))


def headers_for(queued: Queued, given: Headers) -> Headers:
    """The document's headers, with this backfill's count of replays in place of their own."""
    own = [each for each in given if each[0] != REPLAYS]
    return own + [(REPLAYS, b"%d" % queued.replays)] * bool(queued.replays)
