"""What a worker says of an agent's latest backfill. It is no part of the agent's condition."""

from collections.abc import Mapping

from redraft.archive.values import Backfill
from redraft.budget.budget import spare_name
from redraft.correction.money import NANO
from redraft.correction.plan import Plan
from redraft.engine.runtime import Runtime
from redraft.formats.checkpoint import BackfillNote
from redraft.scheduling.guard import Guard
from redraft.scheduling.scheduler import Scheduler
from redraft.worker.backfills import Backfills


class BackfillNotes:
    def __init__(
        self,
        backfills: Backfills | None,
        runtime: Runtime,
        scheduler: Scheduler,
        guards: Mapping[str, Guard],
    ) -> None:
        self._backfills = backfills
        self._runtime = runtime
        self._scheduler = scheduler
        self._guards = guards

    def of(self, plan: Plan) -> BackfillNote | None:
        if not (self._backfills and (found := self._backfills.latest.get(plan.name))):
            return None
        own, letters = found
        cap = None if own.cap is None else own.cap / NANO
        return BackfillNote(own.before, letters, own.spent / NANO, cap, self._holdup(plan, own))

    def _holdup(self, plan: Plan, backfill: Backfill) -> str:
        budget, again = self._runtime.budget, "`redraft backfill` again"
        if backfill.is_stopped or backfill.cap == 0:
            return f"it has stopped at `--max-dollars`: for the rest, run {again} with more"
        if backfill.prompts != plan.prompts:
            return (
                f"a worker has another prompt: deploy the app, or run {again} with the deployed one"
            )
        if self._guards[plan.name].is_tripped:
            return "most of its documents give up, so it is slowed to one a second"
        if paused := next((x.reason for x in self._runtime.provider.breakers if x.fault), None):
            return self._runtime.settings.redact(f"the model {paused}")
        if budget.cap_reached(spare_name(plan.name)):
            return "it has had its share of a cap for now, and leaves the rest to live documents"
        waiting = (v for k, v in self._scheduler.waiting.items() if k.agent == plan.name)
        if any(each.tenants_waiting() for each in waiting if each.partition.is_backfill):
            return "some tenants have no room for it"
        return ""
