"""Documents in, validated records out.

The names below, and `redraft.testing`, are the whole public surface.
"""

from redraft.app import Agent, App, Inbox, Workflow
from redraft.correction.critics import Critic, SecondOpinion
from redraft.correction.document import Document
from redraft.correction.events import Outcome
from redraft.correction.faults import ProviderError
from redraft.correction.handlers import Context, Fallback, GiveUp, Retry, backoff
from redraft.correction.job import Attempt
from redraft.correction.learn import Learn
from redraft.correction.policy import Review
from redraft.correction.source import Source
from redraft.correction.split import Split
from redraft.correction.steps import Chain, Loop, Parallel, Step, When
from redraft_validators import (
    Escalate,
    Grounded,
    PassesTests,
    SetupError,
    SqlExplains,
    Unavailable,
    Violation,
)

__all__ = [
    "Agent",
    "App",
    "Attempt",
    "Chain",
    "Context",
    "Critic",
    "Document",
    "Escalate",
    "Fallback",
    "GiveUp",
    "Grounded",
    "Inbox",
    "Learn",
    "Loop",
    "Outcome",
    "Parallel",
    "PassesTests",
    "ProviderError",
    "Retry",
    "Review",
    "SecondOpinion",
    "SetupError",
    "Source",
    "Split",
    "SqlExplains",
    "Step",
    "Unavailable",
    "Violation",
    "When",
    "Workflow",
    "backoff",
]
