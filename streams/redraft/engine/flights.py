"""Single flight: the copies of a document that are in one process share one call.

One copy leads, and the others queue behind it. They take its answer once that has passed: the
flight has then *landed*. If the leader got no answer at all, the next copy leads. If it gives up or
does not come back in time, each copy asks for itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from redraft.correction.job import Job
from redraft.correction.reuse import Earlier

Look = Callable[[], Awaitable[Earlier | None]]

_LOOK_SECONDS = 1


@dataclass(eq=False)
class _Flight:
    key: Hashable
    look: Look
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    has_landed: bool = False
    answer: Earlier | None = None
    # Runs while its leader is between two hops, or on another worker.
    watching: asyncio.Task[None] | None = None


class Flights:
    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._flights: WeakValueDictionary[Hashable, _Flight] = WeakValueDictionary()
        # By the leader's origin and read epoch, and then by its step.
        self._led: dict[tuple[str, int], dict[str, _Flight]] = {}

    async def join(
        self, key: Hashable, job: Job, step: str, look: Look, before_waiting: Callable[[], None]
    ) -> Earlier | None:
        """An answer for this copy, or None if it is to ask. `look` searches the archive."""
        if not self.resume(job, step):
            flight = self._flights.setdefault(key, _Flight(key, look))
            if flight.turn.locked():
                before_waiting()
            await flight.turn.acquire()
            if flight.has_landed:
                flight.turn.release()
                return flight.answer
            self._led.setdefault((job.origin, job.read_epoch), {})[step] = flight
        if found := await look():
            self.land(job, step, found)
        return found

    def resume(self, job: Job, step: str) -> bool:
        """Note that the job works on this step again. Returns whether it leads a flight there."""
        if (flight := self._of(job).get(step)) and flight.watching:
            flight.watching.cancel()
            flight.watching = None
        return flight is not None

    def land(self, job: Job, step: str, answer: Earlier | None) -> None:
        """Give the answer to the waiting copies, and to any that come before the hop ends."""
        if (flight := self._of(job).get(step)) and not flight.has_landed:
            flight.has_landed, flight.answer = True, answer
            flight.turn.release()

    def leave(self, job: Job, step: str) -> None:
        """The job's try is over, and its step is not. It may be back, or end on another worker."""
        if not (flight := self._of(job).get(step)) or flight.has_landed or flight.watching:
            return
        progress = job.progress[step]
        if progress.attempts or progress.unchecked or step in job.part_sizes:
            flight.watching = asyncio.create_task(self._watch(flight, job, step))
        else:
            self._drop(job, step).turn.release()

    def hop_ended(self, job: Job) -> None:
        for step, flight in list(self._of(job).items()) if self._led else ():
            if step in job.progress and job.progress[step].state == "open":
                is_over = job.progress[step].is_with_person
            else:
                is_over = True
            if is_over or flight.has_landed:
                self._end(job, step, None)
            else:
                self.leave(job, step)

    def close(self) -> None:
        for flight in (each for own in self._led.values() for each in own.values()):
            if flight.watching:
                flight.watching.cancel()

    async def _watch(self, flight: _Flight, job: Job, step: str) -> None:
        found = None
        try:
            async with asyncio.timeout(self._patience_seconds):
                while not found:
                    await asyncio.sleep(_LOOK_SECONDS)
                    found = await flight.look()
        except Exception:
            pass  # After a time-out or an error, each copy goes on by itself.
        flight.watching = None
        self._end(job, step, found)

    def _end(self, job: Job, step: str, answer: Earlier | None) -> None:
        self.resume(job, step)
        self.land(job, step, answer)
        self._flights.pop(self._drop(job, step).key, None)

    def _of(self, job: Job) -> dict[str, _Flight]:
        return self._led.get((job.origin, job.read_epoch), {})

    def _drop(self, job: Job, step: str) -> _Flight:
        flight = (own := self._of(job)).pop(step)
        if not own:
            del self._led[job.origin, job.read_epoch]
        return flight
