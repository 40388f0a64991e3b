"""One message in, one hop, one message out."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Iterator
from dataclasses import replace

from redraft import host
from redraft.broker.errors import MessageTooLarge
from redraft.broker.values import Message
from redraft.correction import erasure
from redraft.correction.events import Ending
from redraft.correction.faults import Fault
from redraft.correction.hops import HopResult, NextHop
from redraft.correction.job import Job
from redraft.correction.plan import Plan
from redraft.engine import user_code
from redraft.engine.life import take_hops, to_the_end
from redraft.engine.runtime import Runtime
from redraft.formats import cases, messages
from redraft.formats.messages import Arrival
from redraft.model.lease import Lease, Revoked
from redraft.scheduling.copies import Copies
from redraft.scheduling.scheduler import Finished, TurnResult, Unfinished
from redraft.store import WORK
from redraft.topics import stash
from redraft.topics.stash import Stash
from redraft.topics.values import Values
from redraft.worker.archived import Archived
from redraft.worker.decisions import Decisions
from redraft.worker.hop import Hop
from redraft.worker.writer import Writer
from redraft_validators import SetupError

log = logging.getLogger(__name__)

# A longer wait is written back to `.backoff` in slices, so that commits move.
_SLICE_SECONDS = 15
# With its parts' results, a longer text would outgrow a message after much had been paid for.
_UNSTORED_BYTES = 400_000
_NEEDS_STORE = Fault(
    "too_large",
    f"a text of over {_UNSTORED_BYTES:,} bytes needs REDRAFT_DOCUMENT_STORE for its parts",
)
_GUILTY = Fault(
    "worker_crashed",
    "a worker died or hung three times with this document's code running, the last time alone",
)


class _TooLarge(Exception):
    """Its text is the topic that takes no form of an output."""


class Work:
    def __init__(
        self,
        group: str,
        runtime: Runtime,
        writer: Writer,
        values: Values,
        decisions: Decisions,
    ) -> None:
        self._group = group
        self._runtime = runtime
        self._writer = writer
        self._values = values
        self._decisions = decisions
        self._copies = Copies()
        self._archived = runtime.archive and Archived(runtime.archive, runtime.files)

    def is_copy(self, message: Message, job: Job | None = None) -> bool:
        """Whether an earlier message has this very hop. If not, this one is noted as the first."""
        job = job or messages.read_hop(message).job
        # Two decisions on one case share a hop, and `Decisions` chooses between them.
        if cases.decided_step(job):
            return False
        return self._copies.first_offset(message, job) < message.offset

    def is_file(self, plan: Plan, message: Message) -> bool:
        headers = {name: value or b"" for name, value in message.headers}
        return self._runtime.files.is_file(plan, message.value or b"", headers)

    async def clear_store(self, agent: str, name: str) -> None:
        """Delete the folder of a job that has ended, once the store is up."""
        if store := self._runtime.files.store:
            try:
                await self._values.patiently(agent, stash.clear, store, name)
            except asyncio.CancelledError:
                log.warning("the store may still have %s/%s, which can be deleted", WORK, name)
                raise

    async def take(self, plan: Plan, hop: Hop, *, is_input: bool) -> TurnResult:
        message, arrival = hop.turn.message, self._read(plan, hop, is_input=is_input)
        if not is_input and self.is_copy(message, arrival.job):
            return Finished()
        if blocked := hop.blocked(arrival.job):
            return blocked
        hop.job = arrival.job
        place: dict[str, str | int] = {
            "messaging.consumer.group.name": self._group,
            "messaging.destination.partition.id": str(message.partition),
            "messaging.kafka.offset": message.offset,
            "messaging.message.id": arrival.job.id,
        }
        with self._runtime.tracing.working_on(message.topic, message.headers, place):
            try:
                return await self._work_on(plan, arrival, hop, is_input=is_input)
            except Revoked:
                return Unfinished()
            except SetupError:
                raise
            except Exception as error:
                log.error("a hop failed", exc_info=error, extra={"trace_id": arrival.job.id})
                said = self._runtime.settings.redact(user_code.trace(error))
                fault = Fault("worker_crashed", said)
                return await self._give_up(plan, arrival, hop, fault, is_input=is_input)

    async def _give_up(
        self, plan: Plan, arrival: Arrival, hop: Hop, fault: Fault, *, is_input: bool
    ) -> TurnResult:
        """After an error of our own. The job keeps what it has read and done."""
        try:
            result = await take_hops(plan, arrival.job, self._runtime, hop, fault)
            return await self._finish(plan, arrival, result, hop)
        except Revoked:
            return Unfinished()
        except SetupError:
            raise
        except Exception:
            # Something in the job itself is at fault, so its message is read again.
            arrival = self._read(plan, hop, is_input=is_input)
            stash.without_stored_progress(arrival.job)
            hop.saves, arrival.job.may_have_gone_on = None, True
            return await self._finish(plan, arrival, plan.give_up(arrival.job, fault), hop)

    def _read(self, plan: Plan, hop: Hop, *, is_input: bool) -> Arrival:
        message = hop.turn.message
        if not is_input:
            return messages.read_hop(message)
        return messages.read_input(
            message,
            plan.max_bytes(self._runtime.settings.max_document_bytes),
            hop.partition.read_epoch,
            is_source=plan.source_options is not None and message.topic == plan.source,
        )

    async def _work_on(
        self, plan: Plan, arrival: Arrival, hop: Hop, *, is_input: bool
    ) -> TurnResult:
        message, job, store = hop.turn.message, arrival.job, self._runtime.files.store
        decided = cases.decided_step(job)
        hop.saves = saves = Stash(store, plan.name, job, hop.is_ours) if store else None
        job.may_have_gone_on |= hop.is_rerun and hop.is_ordered
        job.may_have_gone_on |= hop.standing == "guilty" and decided is not None
        is_tombstone = message.value is None and message.key is not None and job.is_from_source
        if not is_tombstone and await self._is_erased(plan, job, hop):
            return await self._end_erased(plan, message, job, hop)
        archived = None
        if self._archived and hop.is_rerun:
            arrival, archived = await self._archived.recall(plan, arrival, hop, is_input=is_input)
            job = hop.job = arrival.job
        arrival = await self._values.fill(plan, arrival, saves, hop)
        # Its code is not run again if it is what crashed.
        if hop.standing != "guilty":
            arrival = await self._values.read(plan, message, arrival, hop, is_input=is_input)
        hop.file_is_read()
        if self._archived:
            hop.original = functools.partial(self._archived.original_of, plan, arrival)
        await self._decisions.until_learnt(plan, hop)
        if decided and not await self._decisions.settle(plan, message, arrival, decided, hop):
            return Finished()
        if ending := plan.tombstone(job) if is_tombstone else archived:
            return await self._finish(plan, arrival, ending, hop)

        if (wait := min(job.not_before - host.now(), _SLICE_SECONDS)) > 0:
            await hop.wait(lambda: asyncio.sleep(wait + 0.002))
        result = await take_hops(plan, job, self._runtime, hop, _fault_of(plan, arrival, hop))
        if not isinstance(result, Ending) and (left := hop.left_in_place(job, result)):
            return left
        return await self._finish(plan, arrival, result, hop)

    async def _is_erased(self, plan: Plan, job: Job, hop: Hop) -> bool:
        archive = self._runtime.archive
        if archive and not job.is_erased:
            if not archive.is_fresh():
                await hop.wait(archive.until_fresh)
            return archive.is_erased(plan.name, job)
        return job.is_erased

    async def _end_erased(self, plan: Plan, message: Message, job: Job, hop: Hop) -> Finished:
        """It is neither read nor run."""
        hop.file_is_read()
        arrival = Arrival(erasure.blank(job), [], Fault("erased"))
        if decided := cases.decided_step(job):
            if not await self._decisions.settle(plan, message, arrival, decided, hop):
                return Finished()
        elif hop.is_rerun and plan.effects:
            plan.doubt(arrival.job)
        return await self._finish(plan, arrival, plan.erased(arrival.job), hop)

    async def _finish(self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop) -> Finished:
        try:
            sent = await self._send(plan, arrival, result, hop)
        except _TooLarge as error:
            fault = Fault("too_large", f"the output is too large for {error}")
            # No message can carry this job, so its steps are undone in place.
            result = await to_the_end(plan, arrival.job, self._runtime, Lease(), fault)
            try:
                sent = await self._send(plan, arrival, result, hop, replaces=True)
            except _TooLarge:
                said = f"{plan.name}.dead-letter takes no message: raise its limit"
                raise SetupError(said) from None
        if isinstance(sent, Ending):
            self._runtime.emit(sent)
            if name := _to_clear(arrival.job, sent, hop):
                with contextlib.suppress(Revoked):
                    async with hop.spending(("store", "")):
                        await self.clear_store(plan.name, name)
        return Finished()

    async def _send(
        self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop, *, replaces: bool = False
    ) -> HopResult | None:
        """Archive the hop, and then write its output. That may differ from `result`, or be none."""

        async def save(next_hop: NextHop) -> bool:
            return await self._write(plan, arrival, next_hop, hop) is not None

        job, kept = arrival.job, result
        if self._archived and not _is_erased(result):
            match await self._archived.keep(plan, arrival, result, hop, save, replaces):
                case "saved":
                    return None
                case "outdated":
                    await self._decisions.drop_correction(plan, job, hop)
                    return None
                case found:
                    kept = found
        if job.corrects and isinstance(kept, Ending) and kept.status not in ("validated", "review"):
            await self._decisions.drop_correction(plan, job, hop)
            return None
        if _is_erased(kept):
            # The case of a refused decision still waits, and ends when `erase` withdraws it.
            if cases.is_refused(job):
                return None
            arrival = Arrival(erasure.blank(job), [])
        if not (output := await self._write(plan, arrival, kept, hop)):
            if isinstance(kept, Ending):
                raise _TooLarge(f"{plan.name}.{kept.status}")
            raise _TooLarge(messages.hop_topic(plan.name, kept))
        if isinstance(kept, Ending) and kept.waits_at:
            await self._withdraw_if_erased(plan, job, kept.waits_at, output, hop)
        return kept

    async def _withdraw_if_erased(
        self, plan: Plan, job: Job, key: str, case: Message, hop: Hop
    ) -> None:
        """A write may have been held up until `erase` had searched the queue."""
        with contextlib.suppress(Revoked):
            if await self._is_erased(plan, job, hop):
                await self._writer.write(cases.write_withdrawal(plan.name, job, key), hop)
                await self._writer.write(cases.erased(case), hop)

    async def _write(
        self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop
    ) -> Message | None:
        """What was written. None if even its smallest form is too large for its topic."""
        data = result.data if isinstance(result, Ending) else None
        for form in await self._forms(plan, arrival, result, hop):
            framed = await self._values.write(plan.name, form, data)
            with (
                contextlib.suppress(MessageTooLarge),
                self._runtime.tracing.sending(form.topic, form.headers) as headers,
            ):
                source, epoch = hop.turn.message, hop.partition.read_epoch
                await self._writer.write(messages.with_receipt(framed, headers, source, epoch), hop)
                return form
        return None

    async def _forms(
        self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop
    ) -> Iterator[Message]:
        """The output, and ever smaller forms of it."""
        if isinstance(result, Ending) and result.status != "review":
            forms = messages.write_ending(
                arrival, result, is_ordered=plan.is_ordered, with_evidence=plan.gives_evidence
            )
            if not (name := _to_clear(arrival.job, result, hop)):
                return forms
            # So that the next owner deletes it, should this worker die first.
            note = messages.STORED, name.encode()
            return (replace(each, headers=[*each.headers, note]) for each in forms)
        if isinstance(saves := hop.saves, Stash):
            await hop.until_may_write()
            job = await self._values.patiently(plan.name, saves.lighten, arrival.job)
            arrival = replace(arrival, job=job)
        if isinstance(result, Ending):
            return cases.write_case(arrival, result)
        tenant = self._runtime.budget.tenants.name_in(arrival.job.document.headers)
        is_framed = self._values.frames(plan.name)
        return messages.write_hop(plan.name, arrival, result, tenant, is_framed=is_framed)


def _is_erased(result: HopResult) -> bool:
    return isinstance(result, Ending) and result.reason == "erased"


def _to_clear(job: Job, ending: Ending, hop: Hop) -> str | None:
    if ending.status == "review" or not isinstance(hop.saves, Stash):
        return None
    return hop.saves.name_if_used(job, is_unread=hop.standing == "guilty" or _is_erased(ending))


def _fault_of(plan: Plan, arrival: Arrival, hop: Hop) -> Fault | None:
    """Why the job is to be given up before any of its code runs."""
    job = arrival.job
    if hop.standing == "guilty":
        return _GUILTY
    if arrival.fault:
        # A job that was given up for this on an earlier hop has come to be undone.
        return None if plan.is_aborted(job) else arrival.fault
    is_unsaved = plan.splits and not (hop.saves or hop.is_ordered or job.progress)
    return _NEEDS_STORE if is_unsaved and len(job.document.encode()) > _UNSTORED_BYTES else None
