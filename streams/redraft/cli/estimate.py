"""`redraft run --estimate`"""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from redraft.cli.tally import Tally
from redraft.cli.terminal import say_json
from redraft.correction import intake
from redraft.correction.money import NANO, in_words
from redraft.correction.phrases import plural
from redraft.correction.plan import Plan
from redraft.datasets.documents import BadEntry, Entry
from redraft.engine import user_code
from redraft.engine.file_text import FileReader, Reading
from redraft.model.estimate import Estimate
from redraft.model.lease import Lease
from redraft.settings import Settings
from redraft_validators import SetupError

_MEANINGS = {
    "at_least": "At least",
    "typical": "If first answers pass",
    "at_most": "At most",
}


async def show(
    plan: Plan, settings: Settings, source: AsyncIterator[Entry | BadEntry], tally: Tally
) -> None:
    if plan.load:
        raise SetupError("--estimate would have to call load=, which may be paid for")
    estimate, count, files = Estimate(plan, settings), 0, FileReader(settings, None)
    async for each in source:
        if isinstance(each, BadEntry):
            tally.refuse(each)
            continue
        count += 1
        if each.path:
            read = await files.read(plan, each.path, {}, Lease())
        else:
            size, most = (
                len(each.text.encode(errors="replace")),
                plan.max_bytes(settings.max_document_bytes),
            )
            read = Reading(each.text, fault=intake.fault_in(each.text, size, most))
        if read.fault:
            tally.note(f"{each.where} would be a dead letter: {read.fault.message}")
        else:
            await estimate.add(read.text, read.layout, user_code.call)

    costs = estimate.totals
    dollars = {
        name: None if estimate.unpriced else cost.nanodollars / NANO for name, cost in costs.items()
    }
    figures = {name: {"tokens": costs[name].tokens, "dollars": dollars[name]} for name in _MEANINGS}
    say_json({"documents": count} | figures)
    for line in costs_in_words(figures):
        tally.note(line)
    if estimate.builds_prompts:
        tally.note("An agent has prompt=, and its text is taken to be as long as the document.")
    if estimate.unpriced:
        tally.note(f"For dollars, give the price of {min(estimate.unpriced)} in REDRAFT_PRICES.")
    tally.close(f"{plural(count, 'document')}; no call was made")


def costs_in_words(figures: Mapping[str, Any]) -> Iterator[str]:
    for name, words in _MEANINGS.items():
        money = "" if (amount := figures[name]["dollars"]) is None else f", {in_words(amount)}"
        yield f"{words}: {figures[name]['tokens']:,} tokens{money}"
    yield "The most is every retry used, each answer at its limit, and a token for each byte."
