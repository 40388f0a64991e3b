"""Finds the pieces that an inbox must not send again.

After a crash, an inbox's hop sends its pieces again, and their agent drops each copy whose first it
finds on `.input`. If that topic was made anew or emptied meanwhile, the first is gone. Then only
the agent's outputs show that it has taken the piece.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterable

from redraft.broker.errors import BrokerError, NotAuthorized
from redraft.broker.values import Message
from redraft.correction.job import Job
from redraft.correction.plan import Plan
from redraft.formats import topic_names
from redraft.formats.output_offsets import KINDS, OutputOffsets
from redraft.ownership.partition import SKEW_SECONDS
from redraft.worker.outputs import Outputs

log = logging.getLogger(__name__)


class Resending:
    def __init__(self, outputs: Outputs) -> None:
        self._outputs = outputs
        # Each search opens a client of its own.
        self._searching = asyncio.Lock()

    async def taken(self, pieces: Iterable[tuple[Plan, Job]], since: float) -> set[str]:
        """The origins of the pieces to leave out. None was sent before the time `since`."""
        by_agent: dict[str, set[str]] = defaultdict(set)
        for kind, piece in pieces:
            by_agent[kind.name].add(piece.origin)
        found: set[str] = set()
        while by_agent:
            agent, origins = next(iter(by_agent.items()))
            try:
                with contextlib.suppress(NotAuthorized):
                    if not await self._reaches_back(f"{agent}.input", since):
                        found |= await self._with_outputs(agent, origins, since - SKEW_SECONDS)
                del by_agent[agent]
            except BrokerError as error:
                log.warning("an inbox's pieces are delayed", extra={"error_type": error.kind})
                await asyncio.sleep(1)
        return found

    async def _reaches_back(self, topic: str, time: float) -> bool:
        later = await self._outputs.offsets_at([topic], time)
        return any(first < later[k] for k, first in (await self._outputs.beginnings(later)).items())

    async def _with_outputs(self, agent: str, origins: set[str], since: float) -> set[str]:
        found: set[str] = set()

        def note(output: Message) -> None:
            if output.origin in origins:
                found.add(output.origin)

        async with self._searching:
            start = await self._outputs.offsets_at(topic_names.of(agent, KINDS), since)
            rounds = self._outputs.follow(agent, OutputOffsets(agent, start), note)
            async with contextlib.aclosing(rounds):
                await anext(rounds, None)
        return found
