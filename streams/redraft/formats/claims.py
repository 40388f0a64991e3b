"""The messages on `.claims`: which tab has which cases open, and which cases are decided.

Every screen reads them in the topic's order, so all agree on who was first.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pydantic

from redraft.broker.values import Message
from redraft.formats import messages
from redraft.formats.topic_names import CLAIMS

# How long a sent decision is remembered: the retention of `.claims`, and by default of `.retry`.
SENT_SECONDS = 7 * 86_400


class Hold(pydantic.BaseModel):
    """The cases that a tab has open. It replaces the tab's last hold, and skips others' cases."""

    by: str
    tab: str
    cases: list[str]
    seconds: float


class Sent(pydantic.BaseModel):
    """A decision is on `.retry`."""

    by: str
    decision: str
    case: str
    # Of the case that was decided. A worker that refuses the decision writes a new one.
    version: int


_CLAIM = pydantic.TypeAdapter[Hold | Sent](Hold | Sent)


def write_claim(agent: str, claim: Hold | Sent) -> Message:
    stamp = [messages.format_header()]
    return Message(f"{agent}.{CLAIMS}", None, claim.model_dump_json().encode(), stamp, 0)


def read_claim(message: Message) -> Hold | Sent | None:
    """None for a message that redraft did not write."""
    try:
        return _CLAIM.validate_json(message.value or b"")
    except pydantic.ValidationError:
        return None


@dataclass(frozen=True, slots=True)
class Tab:
    id: str
    by: str
    cases: frozenset[str]
    at: float
    seconds: float


class Board:
    """What the claims so far add up to."""

    def __init__(self) -> None:
        self.tabs: dict[str, Tab] = {}
        # By case, and then by decision's id: the claim, and when it was written.
        self.sent: dict[str, dict[str, tuple[Sent, float]]] = {}
        self._holders: dict[str, str] = {}

    def holder(self, case: str) -> Tab | None:
        """The last tab that held the case, even if its hold has expired."""
        return self.tabs.get(self._holders.get(case, ""))

    def note(self, claim: Hold | Sent, at: float) -> None:
        if isinstance(claim, Sent):
            self.sent.setdefault(claim.case, {})[claim.decision] = claim, at
            return
        self._drop(claim.tab)
        for other in {tab for case in claim.cases if (tab := self.holder(case))}:
            if other.at + other.seconds < at:
                self._drop(other.id)
        if cases := frozenset(each for each in claim.cases if each not in self._holders):
            self.tabs[claim.tab] = Tab(claim.tab, claim.by, cases, at, claim.seconds)
            self._holders |= dict.fromkeys(cases, claim.tab)

    def forget(self, is_decided: Callable[[str], bool], now: float) -> None:
        """Drop what can no longer matter."""
        for tab in list(self.tabs.values()):
            if tab.at + tab.seconds < now and all(map(is_decided, tab.cases)):
                self._drop(tab.id)
        self.sent = {
            case: own
            for case, own in self.sent.items()
            if not is_decided(case) and now - max(at for _, at in own.values()) < SENT_SECONDS
        }

    def _drop(self, tab: str) -> None:
        for case in self.tabs.pop(tab).cases if tab in self.tabs else ():
            del self._holders[case]
