"""What a backfill would cost, from a sample of its documents."""

import functools
from collections.abc import AsyncIterator, Sequence
from random import Random

from redraft.archive import reading
from redraft.backfilling.choosing import Archived, Choosing, Chosen
from redraft.correction.backfill import Progress
from redraft.correction.money import NANO
from redraft.correction.task import Task
from redraft.engine import user_code
from redraft.engine.file_text import FileReader, Reading
from redraft.model.estimate import Estimate
from redraft.model.lease import Lease
from redraft.settings import Settings

SAMPLE = 500

# By the names of `Estimate.totals`: the tokens, and the dollars if every price is known.
Costs = dict[str, dict[str, float | None]]


async def cost_of(
    choosing: Choosing, pages: AsyncIterator[tuple[Sequence[Chosen], int]], settings: Settings
) -> tuple[int, Costs | None]:
    """The number of documents, and their cost. It is unknown where `load=` would read files."""
    count, sample, random = 0, list[Chosen](), Random(0)
    async for page, _ in pages:
        for each in page:
            # Reservoir sampling.
            at, count = count if count < SAMPLE else random.randrange(count + 1), count + 1
            if at < SAMPLE:
                sample[at : at + 1] = [each]
    plan = choosing.plan
    if plan.load and not all(isinstance(each, Archived) for each in sample):
        return count, None
    estimate, files = Estimate(plan, settings), FileReader(settings, None)
    for each in sample:
        progress: Progress = {}
        if isinstance(each, Archived):
            [original] = await choosing.archive.read(reading.originals, [each.name])
            read = Reading(original.text, original.layout) if original else Reading("")
            progress = each.progress
        else:
            read = (
                await files.read(plan, each.path, {}, Lease()) if each.path else Reading(each.text)
            )
        if read.text and not read.fault:
            asking = functools.partial(_asking, progress, choosing.backfill.is_flex)
            await estimate.add(read.text, read.layout, user_code.call, asking)
    scale = count / max(len(sample), 1)
    return count, {
        name: {
            "tokens": round(cost.tokens * scale),
            "dollars": None if estimate.unpriced else round(cost.nanodollars * scale) / NANO,
        }
        for name, cost in estimate.totals.items()
    }


def _asking(progress: Progress, is_flex: bool, task: Task) -> Task | None:
    own = next((each for each in progress.values() if each.step == task.name), None)
    if own and own.state == "passed":
        return None
    task = task.only(own.kept.asked) if own and own.kept else task
    return task.at_flex() if is_flex else task
