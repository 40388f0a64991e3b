"""Finds the message whose code kills its worker. Each crash moves a message one step on.

    new       Nothing is known against it.
    rerun     An owner may have begun it. It runs at full speed, but a commit notes it before its
              user code runs.
    suspect   It was noted at a crash. Its code runs with nothing else going, and a commit names it.
    guilty    It was named at a crash. It is given up, and its code is not run again.

A clean handover moves no message past `rerun`.
"""

from dataclasses import dataclass, field
from typing import Literal

from redraft.formats.checkpoint import Handover
from redraft.formats.offsets import Spans, covers, merged

Standing = Literal["new", "rerun", "suspect", "guilty"]


@dataclass(slots=True)
class Poison:
    """What is known against one partition's messages."""

    # Messages below this may have been begun by an owner that did not finish them.
    rerun_below: int = 0
    suspects: Spans = ()
    guilty: tuple[int, ...] = ()
    # For the next commit: the reruns whose user code is running, and the suspect that runs alone.
    in_code: set[int] = field(default_factory=set)
    alone: int | None = None

    @classmethod
    def inherited(cls, last: Handover) -> "Poison":
        if last.has_left:
            return cls(last.rerun_below, last.suspects, last.guilty)
        guilty = last.guilty if last.alone is None else (*last.guilty, last.alone)
        return cls(last.rerun_below, merged([*last.suspects, *last.in_code]), guilty)

    def may_have_begun(self, *, below: int) -> None:
        self.rerun_below = max(self.rerun_below, below)

    def standing(self, offset: int) -> Standing:
        if offset in self.guilty:
            return "guilty"
        if offset >= self.rerun_below:
            return "new"
        return "suspect" if covers(self.suspects, offset) else "rerun"
