"""One message in, one hop, one message out."""

import asyncio
import contextlib
import functools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from redraft import host
from redraft.broker.errors import MessageTooLarge
from redraft.broker.values import Message
from redraft.correction.events import Ending
from redraft.correction.faults import Fault
from redraft.correction.job import Job
from redraft.correction.plan import Plan
from redraft.engine import user_code
from redraft.engine.life import advance, to_the_end
from redraft.engine.runtime import Runtime
from redraft.kafka import cases, messages
from redraft.kafka.copies import Copies
from redraft.kafka.decisions import Decisions
from redraft.kafka.guard import Guard
from redraft.kafka.hop import Hop
from redraft.kafka.messages import Arrival
from redraft.kafka.stash import Stash
from redraft.kafka.values import Values
from redraft.kafka.writer import Writer
from redraft.model.lease import Lease, Revoked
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
_MOST_STALLED = 100
_GUILTY = Fault(
    "worker_crashed",
    "a worker died or hung three times with this document's code running, the last time alone",
)


class Work:
    def __init__(
        self,
        group: str,
        runtime: Runtime,
        writer: Writer,
        values: Values,
        decisions: Decisions,
        guards: Mapping[str, Guard],
    ) -> None:
        self._group = group
        self._runtime = runtime
        self._writer = writer
        self._values = values
        self._decisions = decisions
        self._guards = guards
        self._copies = Copies()
        # By tenant, the held hops that have started and then had to wait for it.
        self._stalled: Counter[bytes] = Counter()

    def recall(self, message: Message) -> None:
        """Note a hop that is finished, so that a second copy of it is known."""
        self._copies.first_offset(message, messages.read_hop(message).job)

    async def take(self, plan: Plan, message: Message, hop: Hop, *, is_input: bool) -> bool:
        """Take one message one hop. True once the broker has confirmed the output."""
        arrival = self._read(plan, message, hop, is_input=is_input)
        decided = cases.decided_step(arrival.job)
        is_hop = not (is_input or decided)
        if is_hop and self._copies.first_offset(message, arrival.job) < message.offset:
            return True
        if hop.is_held and self._must_stand_back(arrival.job):
            return not hop.partition.sleepers.wait_for_tenant(
                hop.offset, (self._tenant(arrival.job), False)
            )
        place: dict[str, str | int] = {
            "messaging.consumer.group.name": self._group,
            "messaging.destination.partition.id": str(message.partition),
            "messaging.kafka.offset": message.offset,
            "messaging.message.id": arrival.job.id,
        }
        with self._runtime.tracing.working_on(message.topic, message.headers, place):
            try:
                store = self._runtime.files.store
                hop.saves = stash = Stash(store, plan.name, arrival.job) if store else None
                arrival = await self._values.fill(plan, arrival, stash, hop)
                # Its code is not run again if it is what crashed.
                if not hop.is_guilty:
                    arrival = await self._values.read(
                        plan, message, arrival, hop, is_input=is_input
                    )
                await self._decisions.until_learnt(plan, hop)
                if decided and not await self._decisions.settle(
                    plan, message, arrival, decided, hop
                ):
                    return True
                ending = await self._advance(plan, message, arrival, hop)
                if not ending and self._stays(arrival.job, hop):
                    return False
                ending = await self._write(plan, message, arrival, ending, hop)
            except Revoked:
                return False
            except SetupError:
                raise
            except Exception as error:
                log.error("a hop failed", exc_info=error, extra={"trace_id": arrival.job.id})
                # The job may be half changed, so it is read again.
                arrival = self._read(plan, message, hop, is_input=is_input)
                said = self._runtime.settings.redact(user_code.trace(error))
                ending = _crash(plan, arrival.job, Fault("worker_crashed", said))
                ending = await self._write(plan, message, arrival, ending, hop)
            if ending:
                self._guards[plan.name].note(ending)
                self._runtime.emit(ending)
        if ending and ending.status != "review" and isinstance(hop.saves, Stash):
            await hop.saves.clear(arrival.job)
        return True

    def _read(self, plan: Plan, message: Message, hop: Hop, *, is_input: bool) -> Arrival:
        if not is_input:
            return messages.read_hop(message)
        return messages.read_input(
            message,
            plan.max_bytes(self._runtime.settings.max_document_bytes),
            hop.partition.ledger.read_epoch,
            is_source=plan.source_options is not None and message.topic == plan.source,
        )

    async def _advance(
        self, plan: Plan, message: Message, arrival: Arrival, hop: Hop
    ) -> Ending | None:
        job = arrival.job
        if message.value is None and message.key is not None and job.is_from_source:
            return plan.turn_away(job, None)
        if hop.is_guilty:
            ending = _crash(plan, job, _GUILTY)
        elif arrival.fault:
            return plan.turn_away(job, arrival.fault)
        elif plan.splits and not (hop.saves or hop.is_held or job.progress) and _is_large(job):
            return plan.turn_away(job, _NEEDS_STORE)
        else:
            if (wait := min(job.not_before - host.now(), _SLICE_SECONDS)) > 0:
                await hop.wait(lambda: asyncio.sleep(wait + 0.002))
            ending = await advance(plan, job, self._runtime, hop)

        return await self._take_here(plan, job, hop) if hop.is_held and not ending else ending

    async def _take_here(self, plan: Plan, job: Job, hop: Hop) -> Ending | None:
        """Through a topic, a later message of the same key could overtake this one."""
        ending, has_stalled = None, False
        with contextlib.ExitStack() as stack:
            while not ending and (hop.has_started or not job.is_parked):
                hop.has_result = False
                if job.is_parked and not has_stalled:
                    # It may wait for a month, and other tenants' documents need the room.
                    has_stalled = True
                    stack.enter_context(hop.outside_the_room())
                    stack.enter_context(self._stalling(self._tenant(job)))
                await hop.wait(functools.partial(self._until_due, job))
                ending = await advance(plan, job, self._runtime, hop)
        return ending

    @contextlib.contextmanager
    def _stalling(self, tenant: bytes) -> Iterator[None]:
        self._stalled[tenant] += 1
        try:
            yield
        finally:
            self._stalled -= Counter([tenant])

    def _must_stand_back(self, job: Job) -> bool:
        """Whether a held document should not even start, as it would only wait in memory."""
        tenant = self._tenant(job)
        is_waiting = self._runtime.budget.tenants.is_waiting(tenant, correction=False)
        return is_waiting or self._stalled[tenant] >= _MOST_STALLED

    async def _until_due(self, job: Job) -> None:
        if job.is_parked:
            tenants = self._runtime.budget.tenants
            await tenants.until_room(self._tenant(job), correction=job.is_paid_in_part)
        await asyncio.sleep(max(job.not_before - host.now() + 0.002, 0))

    def _stays(self, job: Job, hop: Hop) -> bool:
        """Whether to leave the message as it is, since the hop has nothing to save."""
        # A held hop that has not started has run only what is safe to run again.
        if hop.has_result and not hop.is_held:
            return False
        tenant = self._tenant(job), job.is_paid_in_part
        sleepers = hop.partition.sleepers
        return (job.is_parked and sleepers.wait_for_tenant(hop.offset, tenant)) or hop.is_given_back

    def _tenant(self, job: Job) -> bytes:
        return self._runtime.budget.tenants.name_in(job.document.headers)

    async def _write(
        self, plan: Plan, source: Message, arrival: Arrival, ending: Ending | None, hop: Hop
    ) -> Ending | None:
        """Write the ending or the next hop. Returns the ending, which its size may have changed."""
        for is_last in (False, True):
            for form in await self._forms(plan, arrival, ending, hop):
                framed = await self._values.write(plan.name, form, ending and ending.data)
                with (
                    contextlib.suppress(MessageTooLarge),
                    self._runtime.tracing.sending(form.topic, form.headers) as headers,
                ):
                    epoch = hop.partition.ledger.read_epoch
                    await self._writer.write(
                        messages.with_receipt(framed, headers, source, epoch), hop
                    )
                    return ending
            if not is_last:
                ending = await self._give_up_on_size(plan, arrival.job, ending)
        raise SetupError(f"{plan.name}.dead-letter takes no message: raise its limit")

    async def _forms(
        self, plan: Plan, arrival: Arrival, ending: Ending | None, hop: Hop
    ) -> Iterator[Message]:
        """The output, and ever smaller forms of it."""
        if ending and ending.status != "review":
            return messages.write_ending(
                arrival, ending, needs_key=plan.is_ordered, with_evidence=plan.gives_evidence
            )
        tenant, is_framed = self._tenant(arrival.job), self._values.frames(plan.name)
        if isinstance(stash := hop.saves, Stash):
            job = await self._values.patiently(plan.name, stash.lighten, arrival.job)
            arrival = replace(arrival, job=job)
        if ending:
            return cases.write_case(arrival, ending)
        return messages.write_hop(plan.name, arrival, tenant, is_framed=is_framed)

    async def _give_up_on_size(self, plan: Plan, job: Job, ending: Ending | None) -> Ending:
        topic = f"{plan.name}.{ending.status}" if ending else messages.hop_topic(plan.name, job)
        plan.abort(job, Fault("too_large", f"the output is too large for {topic}"))
        # No message can carry this job, so its steps are undone here, without hops.
        return await to_the_end(plan, job, self._runtime, Lease())


def _is_large(job: Job) -> bool:
    return len(job.document.encode()) > _UNSTORED_BYTES


def _crash(plan: Plan, job: Job, fault: Fault) -> Ending | None:
    plan.crash(job, fault)
    return plan.leave(job)
