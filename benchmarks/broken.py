"""redraft with one mechanism broken, to show that the audits can fail.

As a program, it is `redraft` with the mechanism that BROKEN names broken.
"""

import contextlib
import os
from unittest import mock

from redraft.broker.values import Commit
from redraft.correction.workflow import WorkflowPlan
from redraft.worker.committer import Committer
from redraft.worker.hop import Hop
from redraft.worker.takeover import Takeover

BREAKS = {
    # A new owner learns nothing from the outputs.
    "receipts": (Takeover, "_count", lambda *_: None),
    # A worker writes whether or not the partition is still its own.
    "fence": (Hop, "may_write", lambda _: True),
    # It commits past unfinished messages, as Faust does.
    "commits": (Committer, "_commit_of", lambda _, partition, seconds: Commit(partition.position)),
    # A workflow that gives up undoes nothing.
    "undo": (WorkflowPlan, "_undoing", lambda *_: []),
}


def broken(mechanism):
    return mock.patch.object(*BREAKS[mechanism]) if mechanism else contextlib.nullcontext()


if __name__ == "__main__":
    from redraft.cli import main

    with broken(os.environ["BROKEN"]):
        main()
