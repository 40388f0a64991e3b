"""Whether a new app is no worse than an old one, give or take a margin.

It is Tango's score test for paired shares, with a continuity correction. The rows on which the
apps agree say nothing of the difference, except by their number.
"""

import math
from dataclasses import dataclass
from typing import Literal

# In standard deviations, one-sided. 95% would be 1.645: the rest is room for the approximation.
_Z_CONFIDENCE = 1.7
# For a power of 80%, and for a one-sided 90% bound on the share of rows that differ.
_Z_POWER, _Z_ESTIMATE = 0.842, 1.282


@dataclass(frozen=True, slots=True)
class Gate:
    margin: float
    verdict: Literal["no worse", "worse", "undecided"]
    # The new app's share of correct records, less the old one's.
    difference: float
    # If it is undecided: the rows in all with which an equal app passes four times in five.
    rows_needed: int | None = None


def gate(rows: int, mended: int, broke: int, margin: float) -> Gate:
    difference = (mended - broke) / rows
    if _is_no_worse(rows, mended, broke, margin):
        return Gate(margin, "no worse", difference)
    if difference <= -margin and broke - mended - 1 > 1.96 * math.sqrt(broke + mended):
        return Gate(margin, "worse", difference)
    # Few rows may show the apps more alike than they are, so this is the top of Wilson's interval.
    differing = mended + broke
    spread = _Z_ESTIMATE * math.sqrt(differing * (rows - differing) / rows + _Z_ESTIMATE**2 / 4)
    share = (differing + _Z_ESTIMATE**2 / 2 + spread) / (rows + _Z_ESTIMATE**2)
    needed = math.ceil(1.5 * rows)
    while not _would_pass(needed, share, margin):
        needed = math.ceil(1.02 * needed)
    return Gate(margin, "undecided", difference, needed)


def _would_pass(rows: int, differing: float, margin: float) -> bool:
    """Whether an equal app would pass in four runs out of five."""
    each, unlucky = rows * differing / 2, _Z_POWER * math.sqrt(rows * differing) / 2 + 0.5
    return _is_no_worse(rows, max(each - unlucky, 0), min(each + unlucky, rows), margin)


def _is_no_worse(rows: int, mended: float, broke: float, margin: float) -> bool:
    # The likeliest share of mended rows, if the new app were worse by exactly the margin.
    linear = margin * (2 * rows - broke + mended) - broke - mended
    constant = -mended * margin * (1 - margin)
    share = (math.sqrt(linear**2 - 8 * rows * constant) - linear) / (4 * rows)
    deviation = math.sqrt(rows * (2 * share + margin * (1 - margin)))
    return mended - broke + rows * margin - 0.5 > _Z_CONFIDENCE * deviation
