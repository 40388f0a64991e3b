"""What one try of a step hands back to the hop."""

from dataclasses import dataclass

from redraft.correction.events import Event, Failed, Postponed
from redraft.correction.job import Attempt
from redraft_validators import Escalate, Unavailable


@dataclass(frozen=True, slots=True)
class Tried:
    event: Event
    # The answer or the run that the event came of. None if it never came to one.
    attempt: Attempt | None = None
    tokens: int = 0
    model: str | None = None


def raised(error: Exception, crash_reason: str, *, patient: bool) -> Failed | Postponed:
    """What it means that a user's check or step raised `error`."""
    if isinstance(error, Unavailable):
        # A worker waits for the service for ever. A run must end.
        return Postponed("check", str(error), strikes=0 if patient else 1)
    return Failed("escalated" if isinstance(error, Escalate) else crash_reason, error)
