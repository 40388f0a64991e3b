"""Sends a hop's result: first to the archive, and then to its topic."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace

from redraft import host
from redraft.archive.values import Ended
from redraft.broker.errors import MessageTooLarge
from redraft.broker.values import Message
from redraft.correction import erasure
from redraft.correction.events import Ending
from redraft.correction.faults import Fault
from redraft.correction.hops import HopResult, NextHop
from redraft.correction.job import Job, name_of
from redraft.correction.pieces import pieces_of
from redraft.correction.plan import Plan
from redraft.engine.life import to_the_end
from redraft.engine.runtime import Runtime
from redraft.formats import cases, messages, pieces
from redraft.formats.messages import Arrival
from redraft.model.lease import Lease, Revoked
from redraft.scheduling.copies import Copies
from redraft.scheduling.scheduler import Finished, TurnResult, Unfinished
from redraft.store import WORK
from redraft.topics import stash
from redraft.topics.stash import Stash
from redraft.topics.values import Values
from redraft.worker import turns
from redraft.worker.archived import Archived
from redraft.worker.backfills import OUTDATED
from redraft.worker.decisions import Decisions
from redraft.worker.hop import BackfillHop, Hop
from redraft.worker.outputs import Outputs
from redraft.worker.resending import Resending
from redraft.worker.writer import PatientFence, Writer
from redraft_validators import SetupError

log = logging.getLogger(__name__)


class _TooLarge(Exception):
    """Even an output's smallest form is too large. The exception's text is the topic."""


class Sender:
    def __init__(
        self,
        runtime: Runtime,
        writer: Writer,
        outputs: Outputs,
        values: Values,
        decisions: Decisions,
    ) -> None:
        self.archived = runtime.archive and Archived(runtime.archive, runtime.files)
        self._runtime = runtime
        self._writer = writer
        self._outputs = outputs
        self._values = values
        self._decisions = decisions
        self._erased = Copies()
        self._resending = Resending(outputs)

    async def clear_store(self, agent: str, name: str) -> None:
        """Delete the folder of a job that has ended, once the store is up."""
        if store := self._runtime.files.store:
            try:
                await self._values.patiently(agent, stash.clear, store, name)
            except asyncio.CancelledError:
                log.warning("the store may still have %s/%s, which can be deleted", WORK, name)
                raise

    async def is_erased(self, plan: Plan, job: Job, hop: Hop) -> bool:
        archive = self._runtime.archive
        if archive and not job.is_erased:
            if not archive.is_fresh():
                await hop.wait(archive.until_fresh)
            return archive.is_erased(plan.name, job)
        return job.is_erased

    async def finish(self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop) -> TurnResult:
        hop.has_result = True
        if not isinstance(result, Ending) and (left := hop.left_in_place(arrival.job, result)):
            return left
        for topic in (f"{each.name}.input" for each in plan.destinations):
            arrival.job.partitions.setdefault(topic, self._outputs.counts.get(topic, 0))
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
            if name := _to_clear(plan, arrival.job, sent, hop):
                # If it is cancelled, no commit counts the hop, so the next owner clears the folder.
                async with hop.finishing(("store", "")):
                    await self.clear_store(plan.name, name)
            # An outdated backfill runs its message again, from the version that stands now.
            if (
                isinstance(hop, BackfillHop)
                and sent.reason == "outdated"
                and not turns.is_sent(sent)
            ):
                return Unfinished()
        return Finished()

    async def _send(
        self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop, *, replaces: bool = False
    ) -> HopResult | None:
        """Archive the hop, and then write its output. That may differ from `result`, or be none."""

        async def save(next_hop: NextHop) -> bool:
            return await self._write(plan, arrival, next_hop, hop, hop) is not None

        job, kept = arrival.job, result
        if job.backfill and self.archived and (isinstance(result, Ending) or hop.has_no_money):
            return await self._send_backfill(plan, arrival, result, hop, replaces)
        if self.archived and not _is_erased(result):
            match await self.archived.keep(plan, arrival, result, hop, save, replaces):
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
        return await self._publish(plan, arrival, kept, hop, hop)

    async def _send_backfill(
        self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop, replaces: bool
    ) -> HopResult | None:
        job, archive, asked_at = arrival.job, self._runtime.archive, host.monotonic()
        assert archive
        if not _is_erased(result):
            write = replace(turns.write_of(plan, job, result, hop), replaces=replaces)
            written = await turns.keep(archive, write, job, hop)
            if written == "outdated":
                undone = await to_the_end(plan, job, self._runtime, Lease(), OUTDATED)
                return await self._send_backfill(plan, arrival, undone, hop, replaces)
            if isinstance(written, Ended) and written is not write.ended:
                result = replace(written.ending, document=job.document)
            result = plan.erased(job) if written == "erased" else result
        if not isinstance(result, Ending):
            return None  # It waits in the archive, until the backfill is run again.
        if result.status == "review":
            is_sent = turns.is_sent(result)
            return await self._publish(plan, arrival, result, hop, hop) if is_sent else result
        try:
            if _is_erased(result):
                # It may be queued twice, and the archive keeps no ending of an erased job.
                message, first_offset = hop.turn.message, self._erased.first_offset
                if turns.is_sent(result) and first_offset(message, job.origin) == message.offset:
                    await self._publish(plan, arrival, result, hop, hop)
            elif written == "overtaken":
                raise turns.Overtaken
            elif turns.is_sent(result):
                async with (claim := turns.Claim(archive, write, hop, asked_at)).held():
                    await self._publish(plan, arrival, result, hop, claim)
        except turns.Overtaken:
            result = replace(result, status="dead-letter", reason="outdated", undo={})
        with contextlib.suppress(Revoked):
            async with hop.spending():
                await archive.end_turn(name_of(plan.name, job.origin, job.read_epoch))
        return result

    async def _publish(
        self, plan: Plan, arrival: Arrival, kept: HopResult, hop: Hop, fence: PatientFence
    ) -> HopResult | None:
        job = arrival.job
        if _is_erased(kept):
            # The case of a refused decision still waits, and ends when `erase` withdraws it.
            if cases.is_refused(job):
                return None
            arrival = Arrival(erasure.blank(job), [])
        if plan.kinds and isinstance(kept, Ending) and kept.status == "validated" and kept.data:
            await self._send_pieces(list(pieces_of(plan, job, kept.data)), arrival, hop)
        if not (output := await self._write(plan, arrival, kept, hop, fence)):
            if isinstance(kept, Ending):
                raise _TooLarge(f"{plan.name}.{kept.status}")
            raise _TooLarge(messages.hop_topic(plan.name, kept))
        if isinstance(kept, Ending) and kept.waits_at:
            await self._withdraw_if_erased(plan, job, kept.waits_at, output, hop)
        return kept

    async def _send_pieces(self, own: list[tuple[Plan, Job]], parent: Arrival, hop: Hop) -> None:
        since = hop.turn.message.timestamp
        taken = await self._resending.taken(own, since) if hop.is_rerun else ()
        for kind, piece in own:
            if piece.origin not in taken:
                await self._send_piece(kind, piece, parent, hop)

    async def _send_piece(self, kind: Plan, piece: Job, parent: Arrival, hop: Hop) -> None:
        """A piece has no receipt. Only the inbox's record, which comes last, finishes the hop."""
        if piece.layout and not kind.keeps_words:
            piece.layout = replace(piece.layout, words="")
        if store := self._runtime.files.store:
            await hop.until_may_write()
            lighten = Stash(store, kind.name, piece).lighten
            piece = await self._values.patiently(hop.partition.agent, lighten, piece)
        for form in pieces.write(kind.name, piece, parent.headers, parent.job.partitions):
            with (
                contextlib.suppress(MessageTooLarge),
                self._runtime.tracing.sending(form.topic, form.headers) as traced,
            ):
                return await self._writer.write(replace(form, headers=traced), hop)
        raise _TooLarge(f"{kind.name}.input")

    async def _withdraw_if_erased(
        self, plan: Plan, job: Job, key: str, case: Message, hop: Hop
    ) -> None:
        """Withdraw the case if its document is erased. `erase` may have searched before it came."""
        with contextlib.suppress(Revoked):
            if await self.is_erased(plan, job, hop):
                await self._writer.write(cases.write_withdrawal(plan.name, job, key), hop)
                await self._writer.write(cases.erased(case), hop)

    async def _write(
        self, plan: Plan, arrival: Arrival, result: HopResult, hop: Hop, fence: PatientFence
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
                output = messages.with_receipt(framed, headers, source, epoch)
                await self._writer.write(output, fence)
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
            if not (name := _to_clear(plan, arrival.job, result, hop)):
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


def _to_clear(plan: Plan, job: Job, ending: Ending, hop: Hop) -> str | None:
    if ending.status == "review" or not isinstance(hop.saves, Stash):
        return None
    # A copy, or a job that is given up, reads no parts. A worker that died may have saved some.
    skips_parts = plan.splits and (ending.reused or plan.is_aborted(job))
    is_unread = skips_parts or hop.standing == "guilty" or _is_erased(ending)
    return hop.saves.name_if_used(job, is_unread=bool(is_unread))
