"""The one gate before a call: the breakers, the budget and the calls in flight."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from redraft import host
from redraft.budget.bucket import Cost, Reservation, Tenant
from redraft.budget.budget import Budget, spare_name
from redraft.correction import decide
from redraft.correction.events import Call
from redraft.correction.faults import Fault, ProviderError
from redraft.correction.job import StepProgress
from redraft.correction.prompt import Question
from redraft.model.dialect import Dialect, Request
from redraft.model.kept import KeptAnswers
from redraft.model.lease import Lease, Revoked
from redraft.model.line import Line
from redraft.model.provider import Provider
from redraft.settings import Settings

# A hop that holds paid work waits no longer than this before it saves that work in a message.
_HOLDING_SECONDS = 5
# How long a run without Kafka waits for Redis.
_REDIS_SECONDS = 15
_COUNTER_ADVICE = "Each byte is taken for a token, unless you give the agent count_tokens="
_TIER_ADVICE = "The dearest service_tier is assumed, unless request_options names one"


class Admitted(NamedTuple):
    line: Line
    request: Request
    # Where `redraft eval` has kept the same call, that stands in place of a reservation.
    reservation: Reservation | Call


class Gate:
    """A worker's gate waits out any outage. Others raise `ProviderError`."""

    def __init__(
        self,
        settings: Settings,
        budget: Budget,
        provider: Provider,
        kept: KeptAnswers | None,
        *,
        is_worker: bool,
    ) -> None:
        self.kept = kept
        self._settings = settings
        self._budget = budget
        self._provider = provider
        self._is_worker = is_worker
        self._queues: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def enter(
        self,
        question: Question,
        progress: StepProgress,
        failed: Mapping[Line, Fault],
        trials: Mapping[Line, Dialect],
        lease: Lease,
    ) -> Admitted | Fault:
        """Wait until one call may be made, or say why none will be.

        The call goes by the first line that is not paused, and has not `failed` this question.
        `trials` has the dialect to try on each line that has refused another.
        """
        lines = self._provider.lines(question.task, question.model, question.agent)
        untried = [each for each in lines if each not in failed]
        tenant = self._budget.tenants.of(question.headers)
        try:
            while True:
                if self._tenant_is_blocked(question, lease):
                    if self._is_worker:
                        return Fault("tenant")
                    await lease.wait(functools.partial(self._until_room, question))
                # A pause shows that the refusal was not about the dialect.
                trials = {each: dialect for each, dialect in trials.items() if not each.paused_by}
                line = next((each for each in untried if not each.paused_by), None)
                if line is None:
                    if fault := await self._when_no_line_is_left(lines, progress, failed, lease):
                        return fault
                    continue
                trial = trials.get(line)
                if self.kept or question.max_charge or self._budget.is_limited:
                    # A request that is over a cap, or has a kept answer, need not queue.
                    request = self._request(line, question, trial or line.habits.dialect, tenant)
                    if isinstance(request, Fault):
                        return request
                    if self.kept and (call := self.kept.get(line, question, progress, request)):
                        return Admitted(line, request, call)
                    del request
                reserve = functools.partial(self._reserve, line, question, trial, tenant, lease)
                if admitted := await self._within_limits(reserve, question, lease):
                    if isinstance(admitted, Admitted):
                        lease.start()
                    return admitted
        except Revoked:
            return Fault("put_back")

    def _tenant_is_blocked(self, question: Question, lease: Lease) -> bool:
        tenants = self._budget.tenants_for(is_spare=bool(lease.purse))
        name = tenants.name_in(question.headers)
        return tenants.is_waiting(question.agent, name, correction=question.is_paid_in_part)

    async def _until_room(self, question: Question) -> None:
        tenants = self._budget.tenants
        name = tenants.name_in(question.headers)
        await tenants.until_room(question.agent, name, correction=question.is_paid_in_part)

    def _request(
        self, line: Line, question: Question, dialect: Dialect, tenant: Tenant | None
    ) -> Request | Fault:
        """The request, or why no wait could make it affordable."""
        request = line.request(question, dialect)
        most, allowed = request.most_tokens, question.max_charge
        if allowed is not None and question.charged + most > allowed:
            why = (
                f"{question.charged} tokens are spent and the next call could take {most} (its "
                f"input and output limit), which would pass max_tokens_per_record={allowed}"
            )
        elif self._budget.is_limited:
            why = self._budget.never_allows(line.endpoint.most(request), tenant) or ""
        else:
            why = ""
        if why and request.output_limit > question.max_output_tokens:
            # An output limit learnt from other documents must not put this one over a cap.
            own = replace(question, output_cap=question.max_output_tokens)
            return self._request(line, own, dialect, tenant)
        advice = "" if question.task.count_tokens else f". {_COUNTER_ADVICE}"
        advice += ". Each image is taken for REDRAFT_IMAGE_TOKENS" * bool(question.images)
        if "$" in why and "service_tier" not in dict(request.terms):
            advice += f". {_TIER_ADVICE}"
        return Fault("record_budget", why + advice) if why else request

    async def _reserve(
        self,
        line: Line,
        question: Question,
        trial: Dialect | None,
        tenant: Tenant | None,
        lease: Lease,
    ) -> Admitted | Fault | None:
        """Take tokens and then a slot, or neither if the line or the tenant must wait meanwhile.

        Only the head of each queue does either, so the rest hold no tokens, slots or requests.
        """
        budget, slots, correction = self._budget, line.endpoint.slots, question.is_paid_in_part
        purse = lease.purse
        agent = spare_name(question.agent) if purse else question.agent
        with contextlib.nullcontext() if purse else budget.wanted_by(agent):
            # A new dialect has its own queue. The backlog would all be refused in the old one.
            async with self._queues[line, agent, correction, bool(trial)]:
                if line.paused_by or self._tenant_is_blocked(question, lease):
                    return None
                await lease.pace()
                if line.warming and not trial:
                    await line.warming.wait()
                request = self._request(line, question, trial or line.habits.next_dialect(), tenant)
                if isinstance(request, Fault):
                    return request
                reservation = Reservation("", Cost())
                if budget.is_limited or purse:
                    cost, id = line.endpoint.most(request), host.token()
                    reservation = Reservation(id, cost, correction, agent, tenant, purse)
                with contextlib.ExitStack() as undo:
                    if purse:
                        price = reservation.cost.nanodollars if line.endpoint.price else None
                        if not await purse.reserve(reservation.id, price):
                            lease.has_no_money = True
                            return Fault("backfill_stopped")
                        undo.callback(purse.settle, reservation.id, 0)
                    if not await budget.reserve(reservation):
                        return None
                    undo.callback(budget.settle, reservation, Cost())
                    await slots.acquire(correction=correction, is_spare=bool(purse))
                    undo.callback(slots.release)
                    await lease.cleared(question.clearance, is_call=True)
                    if line.paused_by:
                        return None
                    undo.pop_all()
                if line.warming:
                    line.warming.call_starts()
                return Admitted(line, request, reservation)

    async def _within_limits(
        self,
        reserve: Callable[[], Awaitable[Admitted | Fault | None]],
        question: Question,
        lease: Lease,
    ) -> Admitted | Fault | None:
        """Wait for `reserve`. If the budget is empty, wait only as long as this question may."""
        settings, budget, since = self._settings, self._budget, host.monotonic()
        # No wait for the budget may throw away an answer that is already paid for.
        allowed = None if question.is_review or lease.purse else settings.max_budget_wait_seconds
        agent = spare_name(question.agent) if lease.purse else question.agent
        may_hold_work = self._is_worker and (question.has_branches or lease.has_unsaved_work)
        needs_redis = settings.redis_url and not self._is_worker
        if not budget.is_limited or (allowed is None and not may_hold_work and not needs_redis):
            return await lease.wait(reserve)

        def why_stop() -> Fault | ProviderError | None:
            waited = host.monotonic() - since
            if budget.outage and not self._is_worker:
                is_over = waited > min(_REDIS_SECONDS, allowed or _REDIS_SECONDS)
                return ProviderError(settings.redact(budget.outage)) if is_over else None
            if not budget.is_empty_for(agent):
                return None
            if allowed is not None:
                is_over = waited >= allowed
                return (
                    Fault("shared_budget", f"waited {allowed:g} s for the budget")
                    if is_over
                    else None
                )
            saves = self._is_worker and lease.has_unsaved_work and waited >= _HOLDING_SECONDS
            return Fault("put_back") if saves else None

        step = 1 if allowed is None else min(max(allowed, 0.05), 1)
        admitted = await lease.wait_unless(reserve, why_stop, step)
        if isinstance(admitted, ProviderError):
            raise admitted
        return admitted

    async def _when_no_line_is_left(
        self, lines: list[Line], progress: StepProgress, failed: Mapping[Line, Fault], lease: Lease
    ) -> Fault | None:
        """Every line is paused or has failed. The try's fault, or None after a short wait."""
        breakers = [each.paused_by for each in lines]
        if not self._is_worker and all(each and each.is_hopeless for each in breakers):
            reasons = "; ".join(each.reason or "" for each in breakers if each)
            raise ProviderError(self._settings.redact(reasons))
        faults = list(failed.values())
        if decide.waits_for_endpoint(faults, primary_was_tried=lines[0] in failed):
            await lease.wait(self._provider.reopening)
            is_paused = all(each.paused_by for each in lines if each not in failed)
            saves = self._is_worker and lease.has_unsaved_work and is_paused
            return Fault("put_back", retry_after=_HOLDING_SECONDS) if saves else None

        index, wait = decide.among(faults)
        line, fault = list(failed)[index], replace(faults[index], retry_after=wait)
        if wait > decide.OUTAGE_SECONDS and not self._is_worker:
            raise ProviderError(f"{line.endpoint.name} asks for a wait of {wait:.0f} s: try then")
        since = progress.refused_at or host.now()
        may_refuse_all = line.may_refuse_all(fault)
        if may_refuse_all or (decide.needs_probe(fault, progress) and not line.works(since)):
            # The probe may wait for the budget, or take a minute. The job need not wait with it.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(line.examine(), _HOLDING_SECONDS)
        works = line.works(since) and not line.paused_by
        # Every document may be refused alike, so this one waits until the line is seen to work.
        cause = "unknown" if may_refuse_all and not works else fault.cause
        return replace(fault, cause=cause, others_succeed=works)
