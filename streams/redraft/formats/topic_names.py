"""The names of an agent's topics. Each is the agent's name, a dot and a kind."""

from collections.abc import Iterable

WORK = ("input", "retry", "backoff")
ENDS = ("validated", "fallback", "dead-letter")
# Every agent has them.
USUAL = (*WORK, *ENDS, "replayed")
# Only an app with tenants has it.
PARKED = "parked"
# Their messages are jobs between two hops.
HOPS = ("retry", "backoff", PARKED)
# Only an agent whose source has a `start` has it.
STARTS = "starts"
# It holds copies of commits. A worker does without it if it cannot be created.
CHECKPOINTS = "checkpoints"
# Only an agent that has `review`, or whose dead letters a person has resolved, has them.
REVIEWS = ("review", "reviewed")
# Only an agent that a review screen has served has it.
CLAIMS = "claims"
# Only an app with an archive has it.
BACKFILL = "backfill"
KINDS = (*WORK, PARKED, BACKFILL, *ENDS, *REVIEWS)


def of(agent: str, kinds: Iterable[str] = USUAL) -> list[str]:
    return [f"{agent}.{kind}" for kind in kinds]


def kind_of(agent: str, topic: str) -> str:
    """The suffix of one of the agent's topics. Its `source` goes by its own name."""
    return next((kind for kind in KINDS if topic == f"{agent}.{kind}"), topic)
