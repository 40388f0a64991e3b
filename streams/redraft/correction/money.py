"""Money is counted in whole billionths of a dollar, so that sums are exact."""

from redraft.correction.events import Outcome

NANO = 10**9


class Bill:
    """What many documents cost. The sums are None unless every token had a price."""

    def __init__(self) -> None:
        self._total = self._on_corrections = self._priced = self._unpriced = 0

    def add(self, outcome: Outcome) -> None:
        self._priced += outcome.dollars is not None
        self._unpriced += outcome.dollars is None and outcome.tokens > 0
        self._total += round((outcome.dollars or 0) * NANO)
        self._on_corrections += round((outcome.correction_dollars or 0) * NANO)

    @property
    def dollars(self) -> float | None:
        return self._total / NANO if self._priced and not self._unpriced else None

    @property
    def correction_dollars(self) -> float | None:
        return None if self.dollars is None else self._on_corrections / NANO

    def in_words(self) -> str:
        if self.dollars is None:
            return ""
        part = f" ({in_words(self._on_corrections / NANO)} on corrections)"
        return in_words(self.dollars) + (part if self._on_corrections else "")


def in_words(dollars: float) -> str:
    """To the cent, or to as many places as a small amount needs to show."""
    if dollars >= 1:
        return f"${dollars:,.2f}"
    return "$" + f"{dollars:.6f}".rstrip("0").ljust(4, "0")
