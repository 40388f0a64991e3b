"""How long to wait before trying anything again."""

from redraft import host


def jittered(tries: int, first_seconds: float, max_seconds: float) -> float:
    """The wait after `tries` failures: it doubles each time, plus up to half at random."""
    doubled = first_seconds * 2.0 ** min(max(tries - 1, 0), 30)
    return min(doubled, max_seconds / 1.5) * host.uniform(1, 1.5)
