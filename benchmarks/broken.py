"""redraft with one mechanism broken, to show that the audit can fail.

commits:  it commits past unfinished messages, as Faust does.
receipts: a new owner learns nothing from the outputs.
"""

import os

from redraft.broker.values import Commit
from redraft.cli import main
from redraft.kafka.commits import Commits
from redraft.kafka.takeover import Takeover

if os.environ["BROKEN"] == "commits":
    Commits._commit_of = lambda self, partition, _: Commit(partition.position)
else:
    Takeover._count = lambda self, receipt: None
main()
