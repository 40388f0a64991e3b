"""What a hop comes to: the job's ending, or what its next hop waits for."""

from dataclasses import dataclass

from redraft.correction.events import Ending


@dataclass(frozen=True, slots=True)
class GoOn:
    """The next hop is due now."""


@dataclass(frozen=True, slots=True)
class Wait:
    """The next hop is due at the job's `not_before`."""


@dataclass(frozen=True, slots=True)
class Park:
    """The next hop is due once the job's tenant has room."""

    # It waits only for corrections and critics' calls, so it goes before new documents.
    is_paid_in_part: bool


NextHop = GoOn | Wait | Park
# An ending's status may be "review": the job then waits for a person.
HopResult = NextHop | Ending
