"""Watches one worker: feeds its metrics and logs, and keeps what its routes show."""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Mapping

from redraft import host
from redraft.broker.values import TopicPartition
from redraft.correction.events import Event, Try
from redraft.ops import logs
from redraft.ops.metrics import Metrics
from redraft.ops.status import Status, Survey
from redraft.worker.committer import COMMIT_SECONDS
from redraft.worker.health.condition import GIVING_UP
from redraft.worker.worker import Worker

log = logging.getLogger(__name__)

_SURVEY_SECONDS = 2
_SURVEYS_PER_TOPIC_LISTING = 4
_HISTORY_POINTS = 450
_UNREADY = ("broker", "held", "redis", "registry", "store", "archive", "stopping")


class Watch:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.metrics = Metrics(worker, lambda: self._ends)
        self.statuses: dict[str, Status] = {}
        self.surveyed_at = 0.0
        self.history = {
            plan.name: deque[dict[str, float]](maxlen=_HISTORY_POINTS) for plan in worker.plans
        }
        self._ends: Mapping[TopicPartition, int] = {}
        self._tokens = dict.fromkeys(self.history, 0)
        worker.runtime.subscribe(self._observe)

    @property
    def unready(self) -> str | None:
        """Why the worker is taking no documents, if it is not."""
        if self.worker.failure:
            return self.worker.failure
        for condition, detail in map(self.worker.conditions.of, self.worker.plans):
            if condition in _UNREADY:
                return detail
        read = self.worker.decisions.logs
        if any(
            p.learns and p.name in read and not read[p.name].can_work for p in self.worker.plans
        ):
            return "the worker is reading its reviews"
        return None if self.worker.membership.is_in_group else "the worker is not in its group"

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await asyncio.gather(self._warn(), self._survey(), self._read_budget())

    async def _warn(self) -> None:
        worker = self.worker
        before: dict[str, str] = {}
        while True:
            now = {plan.name: worker.conditions.of(plan) for plan in worker.plans}
            for name, (condition, detail) in now.items():
                if condition in GIVING_UP and before.get(name) != condition:
                    log.warning("most documents give up: %s", detail, extra={"agent": name})
                before[name] = condition
            await asyncio.sleep(COMMIT_SECONDS)

    async def _read_budget(self) -> None:
        while True:
            await self.worker.runtime.budget.refresh()
            await asyncio.sleep(1)

    async def _survey(self) -> None:
        worker = self.worker
        while True:
            try:
                async with worker.broker.client() as client:
                    survey = Survey(client)
                    for turn in itertools.count():
                        if turn % _SURVEYS_PER_TOPIC_LISTING == 0:
                            counts = await client.partition_counts()
                        for plan in worker.plans:
                            sources = [plan.source] if plan.source else []
                            async with asyncio.timeout(10):
                                self._keep(
                                    await survey.status(plan.name, worker.group, sources, counts)
                                )
                        self._ends = survey.ends
                        await asyncio.sleep(_SURVEY_SECONDS)
            except Exception as error:
                # Only the page and the lag go stale. The worker's own checks judge the broker.
                log.debug("the survey failed", exc_info=error)
                await asyncio.sleep(_SURVEY_SECONDS)

    def _keep(self, status: Status) -> None:
        self.statuses[status.name] = status
        self.surveyed_at = host.now()
        point = {"at": self.surveyed_at, "lag": status.lag, "tokens": self._tokens[status.name]}
        self.history[status.name].append(point | status.counts)

    def _observe(self, event: Event) -> None:
        self.metrics.observe(event)
        logs.observe(event, with_documents=self.worker.settings.log_documents)
        if isinstance(event, Try):
            self._tokens[event.agent] += sum(call.tokens for call in event.calls)
