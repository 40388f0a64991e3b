"""One message in, one hop, one message out."""

import asyncio
import functools
import logging
from dataclasses import replace

from redraft import host
from redraft.archive.opening import NEEDED
from redraft.broker.values import Message, header_dict
from redraft.correction import erasure
from redraft.correction.events import Ending
from redraft.correction.faults import Fault
from redraft.correction.job import Job
from redraft.correction.plan import Plan
from redraft.engine import user_code
from redraft.engine.life import take_hops
from redraft.engine.runtime import Runtime
from redraft.formats import cases, messages, pieces
from redraft.formats.messages import Arrival
from redraft.model.lease import Revoked
from redraft.scheduling.copies import Copies
from redraft.scheduling.scheduler import Finished, TurnResult, Unfinished
from redraft.topics import stash
from redraft.topics.stash import Stash
from redraft.topics.values import Values
from redraft.worker import turns
from redraft.worker.backfills import Backfills
from redraft.worker.decisions import Decisions
from redraft.worker.hop import OVERSLEEP_SECONDS, BackfillHop, Hop, OrderedHop
from redraft.worker.sender import Sender
from redraft.worker.shelf import Shelf
from redraft_validators import SetupError

log = logging.getLogger(__name__)

# A longer wait is written back to `.backoff` in slices, so that commits move.
_SLICE_SECONDS = 15
# With no store, a longer text and its parts' results would outgrow a message once paid for.
_UNSTORED_BYTES = 400_000
_NEEDS_STORE = Fault(
    "too_large",
    f"a text of over {_UNSTORED_BYTES:,} bytes needs REDRAFT_DOCUMENT_STORE for its parts",
)
_GUILTY = Fault(
    "worker_crashed",
    "a worker died or hung three times with this document's code running, the last time alone",
)


class Work:
    def __init__(
        self,
        group: str,
        runtime: Runtime,
        sender: Sender,
        values: Values,
        decisions: Decisions,
        backfills: Backfills | None,
    ) -> None:
        self._group = group
        self._runtime = runtime
        self._sender = sender
        self._backfills = backfills
        self._values = values
        self._decisions = decisions
        self._copies = Copies()
        self._archived = sender.archived

    def is_copy(self, message: Message, job: Job | None = None) -> bool:
        """Whether an earlier message has the same hop. If not, this one is noted as the first."""
        job = job or messages.read_hop(message).job
        # Two decisions on one case share a hop, and `Decisions` chooses between them.
        if cases.decided_step(job):
            return False
        hop = job.origin, job.read_epoch, job.hop, job.waits
        return self._copies.first_offset(message, *hop) < message.offset

    def is_copied_piece(self, message: Message) -> bool:
        """As `is_copy`, for an inbox's piece on `.input`."""
        if not (read_epoch := message.header(messages.PIECE)):
            return False
        return self._copies.first_offset(message, message.origin, read_epoch) < message.offset

    def is_file(self, plan: Plan, message: Message) -> bool:
        headers = header_dict(message.headers)
        is_read = pieces.is_piece(message)
        return not is_read and self._runtime.files.is_file(plan, message.value or b"", headers)

    async def take(self, plan: Plan, hop: Hop, *, is_input: bool) -> TurnResult:
        message, arrival = hop.turn.message, self._read(plan, hop, is_input=is_input)
        if self.is_copied_piece(message) if is_input else self.is_copy(message, arrival.job):
            return Finished()
        return await self._take(plan, arrival, hop, is_input=is_input)

    async def take_backfill(self, plan: Plan, hop: Hop) -> TurnResult:
        assert self._backfills
        try:
            if not (begun := await self._backfills.begin(plan, hop)):
                return Finished()
            return await self._take(plan, begun.arrival, hop, begun.ending, is_input=begun.is_input)
        except Revoked:
            return Unfinished()
        except SetupError:
            raise
        except Exception as error:
            # The document keeps its old record. To stop the worker would hold up live ones too.
            log.error("a hop failed", exc_info=error, extra={"trace_id": hop.turn.message.id})
            return Finished()

    async def _take(
        self, plan: Plan, arrival: Arrival, hop: Hop, ended: Ending | None = None, *, is_input: bool
    ) -> TurnResult:
        """`ended` is the job's ending, if the archive has it already."""
        message = hop.turn.message
        if not ended and (blocked := hop.blocked(arrival.job)):
            return blocked
        self._attach(plan, arrival, hop)
        place: dict[str, str | int] = {
            "messaging.consumer.group.name": self._group,
            "messaging.destination.partition.id": str(message.partition),
            "messaging.kafka.offset": message.offset,
            "messaging.message.id": arrival.job.id,
        }
        with self._runtime.tracing.working_on(message.topic, message.headers, place):
            try:
                return await self._work_on(plan, arrival, hop, ended, is_input=is_input)
            except Revoked:
                return Unfinished()
            except SetupError:
                raise
            except Exception as error:
                log.error("a hop failed", exc_info=error, extra={"trace_id": arrival.job.id})
                said = self._runtime.settings.redact(user_code.trace(error))
                fault = Fault("worker_crashed", said)
                return await self._give_up(plan, arrival, hop, fault, is_input=is_input)

    def _attach(self, plan: Plan, arrival: Arrival, hop: Hop) -> None:
        hop.job = arrival.job
        if self._archived:
            hop.original = functools.partial(self._archived.original_of, plan, arrival)
        if isinstance(hop, BackfillHop) and (archive := self._runtime.archive):
            hop.save = functools.partial(turns.save, archive, plan, arrival.job, hop)

    async def _give_up(
        self, plan: Plan, arrival: Arrival, hop: Hop, fault: Fault, *, is_input: bool
    ) -> TurnResult:
        """End the job after a bug in redraft. It keeps what it has read and done."""
        try:
            result = await take_hops(plan, arrival.job, self._runtime, hop, fault)
            return await self._sender.finish(plan, arrival, result, hop)
        except Revoked:
            return Unfinished()
        except SetupError:
            raise
        except Exception:
            if isinstance(hop, BackfillHop):
                raise
            # Something in the job itself is at fault, so its message is read again.
            arrival = self._read(plan, hop, is_input=is_input)
            stash.drop_stored_progress(arrival.job)
            hop.saves, arrival.job.may_have_gone_on = None, True
            return await self._sender.finish(plan, arrival, plan.give_up(arrival.job, fault), hop)

    def _read(self, plan: Plan, hop: Hop, *, is_input: bool) -> Arrival:
        message = hop.turn.message
        if not is_input:
            return messages.read_hop(message)
        arrival = messages.read_input(
            message,
            plan.max_bytes(self._runtime.settings.max_document_bytes),
            hop.partition.read_epoch,
            is_source=plan.source_options is not None and message.topic == plan.source,
        )
        arrival.job.fetched_at = hop.partition.fetched_at
        return pieces.read(message, arrival) if pieces.is_piece(message) else arrival

    async def _work_on(
        self, plan: Plan, arrival: Arrival, hop: Hop, archived: Ending | None, *, is_input: bool
    ) -> TurnResult:
        message, job, store = hop.turn.message, arrival.job, self._runtime.files.store
        decided = cases.decided_step(job)
        hop.saves = saves = Stash(store, plan.name, job, hop.is_ours) if store else None
        job.may_have_gone_on |= hop.is_rerun and hop.is_ordered
        is_tombstone = message.value is None and message.key is not None and job.is_from_source
        if not is_tombstone and await self._sender.is_erased(plan, job, hop):
            return await self._end_erased(plan, message, job, hop)
        if saves and isinstance(hop, OrderedHop) and not is_tombstone:
            shelf = Shelf(plan.name, saves, hop, self._values, self._runtime.archive)
            hop.put_down = shelf.put_down
            if hop.is_rerun and (left := await shelf.pick_up(arrival)):
                arrival, job, is_input = left, left.job, False
        if job.backfill and not hop.purse:
            arrival = await self._with_purse(arrival, hop)
        if self._archived and hop.is_rerun and not isinstance(hop, BackfillHop):
            arrival, archived = await self._archived.recall(plan, arrival, hop, is_input=is_input)
            job = hop.job = arrival.job
        arrival = await self._values.fill(plan, arrival, saves, hop)
        # Its code is not run again if it is what crashed.
        if hop.standing != "guilty":
            arrival = await self._values.read(plan, message, arrival, hop, is_input=is_input)
        hop.file_is_read()
        self._attach(plan, arrival, hop)
        await self._decisions.until_learnt(plan, hop)
        if decided and not await self._decisions.settle(plan, message, arrival, decided, hop):
            return Finished()
        if ending := plan.tombstone(job) if is_tombstone else archived:
            return await self._sender.finish(plan, arrival, ending, hop)

        # An ordered job waits between its hops, where it can be put down.
        if not hop.is_ordered and (wait := min(job.not_before - host.now(), _SLICE_SECONDS)) > 0:
            await hop.wait(lambda: asyncio.sleep(wait + OVERSLEEP_SECONDS))
        result = await take_hops(plan, job, self._runtime, hop, _fault_of(plan, arrival, hop))
        return await self._sender.finish(plan, arrival, result, hop)

    async def _with_purse(self, arrival: Arrival, hop: Hop) -> Arrival:
        """Give the hop its purse. A backfill's job comes by `.retry` once a person has decided."""
        assert arrival.job.backfill
        if not self._backfills:
            return replace(arrival, fault=Fault("unreadable", f"a backfill's job {NEEDED}"))
        hop.purse = purse = self._backfills.purse(arrival.job.backfill.name)
        await hop.wait(lambda: purse.until_known(0))
        return arrival

    async def _end_erased(self, plan: Plan, message: Message, job: Job, hop: Hop) -> TurnResult:
        """End an erased document. It is neither read nor run."""
        hop.file_is_read()
        arrival = Arrival(erasure.blank(job), [], Fault("erased"))
        if decided := cases.decided_step(job):
            if not await self._decisions.settle(plan, message, arrival, decided, hop):
                return Finished()
        elif hop.is_rerun and plan.effects:
            plan.mark_may_have_run(arrival.job)
        return await self._sender.finish(plan, arrival, plan.erased(arrival.job), hop)


def _fault_of(plan: Plan, arrival: Arrival, hop: Hop) -> Fault | None:
    """Why the job is to be given up before any of its code runs."""
    job = arrival.job
    if hop.standing == "guilty":
        return _GUILTY
    if arrival.fault:
        # A job that was given up for this on an earlier hop has come to be undone.
        return None if plan.is_aborted(job) else arrival.fault
    is_unsaved = plan.splits and not (hop.saves or hop.is_ordered or job.progress or job.backfill)
    return _NEEDS_STORE if is_unsaved and len(job.document.encode()) > _UNSTORED_BYTES else None
