"""Sets of offsets: the exact set of those that are finished, and short lists of ranges."""

import bisect
from collections.abc import Iterable, Iterator
from itertools import pairwise

# Ranges of offsets, each from its start up to but not including its stop.
Spans = tuple[tuple[int, int], ...]

_MAX_SPANS = 24


class FinishedOffsets:
    """One partition's finished offsets. Messages finish out of order, so there are gaps."""

    def __init__(self, first_unfinished: int) -> None:
        # Even entries start a run of finished offsets, and odd ones are just past its end.
        self._edges = [-1, first_unfinished]

    @property
    def first_unfinished(self) -> int:
        return self._edges[1]

    def add(self, start: int, stop: int) -> None:
        """Add the offsets from `start` up to but not including `stop`."""
        if start < stop:
            low = bisect.bisect_left(self._edges, start)
            high = bisect.bisect_right(self._edges, stop)
            self._edges[low:high] = [start][low % 2 :] + [stop][high % 2 :]

    def __contains__(self, offset: int) -> bool:
        return bisect.bisect_right(self._edges, offset) % 2 == 1

    def gaps(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The runs of unfinished offsets from `start` up to `stop`."""
        low, high = bisect.bisect_right(self._edges, start), bisect.bisect_left(self._edges, stop)
        edges = [start, *self._edges[low:high], stop][low % 2 :] if start < stop else []
        return list(zip(edges[::2], edges[1::2], strict=False))

    def unfinished(self, spans: Spans) -> Spans:
        """Those of the spans that still have an unfinished offset."""
        return tuple(span for span in spans if self.gaps(*span))

    def runs(self) -> Iterator[tuple[int, int]]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def lag(self, end: int) -> int:
        """How many offsets below `end` are not finished."""
        return end - sum(min(stop, end) - min(max(start, 0), end) for start, stop in self.runs())

    def lengths(self) -> list[int]:
        """Unfinished and finished run lengths in turn, from the first unfinished offset."""
        return [after - before for before, after in pairwise(self._edges[1:])]


def covers(spans: Spans, offset: int) -> bool:
    return any(start <= offset < stop for start, stop in spans)


def spans_of(offsets: Iterable[int]) -> Spans:
    return merged((offset, offset + 1) for offset in offsets)


def merged(spans: Iterable[tuple[int, int]], most: int = _MAX_SPANS) -> Spans:
    """Few enough spans for a commit. The narrowest gaps are closed to make them so."""
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], stop)
        else:
            joined.append((start, stop))
    if len(joined) <= most:
        return tuple(joined)
    widest = sorted(range(1, len(joined)), key=lambda at: joined[at - 1][1] - joined[at][0])
    cuts = [0, *sorted(widest[: most - 1]), len(joined)]
    return tuple((joined[a][0], joined[b - 1][1]) for a, b in pairwise(cuts))
