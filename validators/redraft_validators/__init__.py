"""Reading answers and checking records. Knows neither Kafka nor any model.

This package is internal: users import from `redraft`.
"""

from redraft_validators.answer.unwrap import Escalated
from redraft_validators.grounding.grounded import Grounded
from redraft_validators.output import Output, Parsed, Rejected
from redraft_validators.sandbox.passes_tests import PassesTests
from redraft_validators.sql.explains import SqlExplains
from redraft_validators.violation import Escalate, SetupError, Unavailable, Violation

__all__ = [
    "Escalate",
    "Escalated",
    "Grounded",
    "Output",
    "Parsed",
    "PassesTests",
    "Rejected",
    "SetupError",
    "SqlExplains",
    "Unavailable",
    "Violation",
]
