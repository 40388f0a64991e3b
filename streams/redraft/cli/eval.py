"""`redraft eval`"""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import get_args

import click

from redraft.app import App, plans
from redraft.cli import options, report, running
from redraft.cli.loading import choose_or_step, load_app
from redraft.cli.tally import Tally, plural
from redraft.cli.terminal import one_line, say_json
from redraft.correction.plan import Plan
from redraft.datasets.documents import BadEntry, Entry, RowFormat, documents
from redraft.evaluation.comparison import compared
from redraft.evaluation.labelled import EXPECTED, labels_of
from redraft.model.kept import KeptAnswers
from redraft.settings import Settings
from redraft_validators import SetupError
from redraft_validators.labels import DateOrder


@click.command("eval")
@click.argument("spec", metavar="APP")
@options.files
@options.agent
@options.as_json
@click.option(
    "--dates", type=click.Choice(get_args(DateOrder)), help="How to read a label like 6/1/18."
)
@click.option(
    "--cache",
    type=click.Path(dir_okay=False, path_type=Path),
    default=".redraft-eval.sqlite",
    show_default=True,
    help="Where answers are kept.",
)
@click.option("--fresh", is_flag=True, help="Pay for new answers, which replace the kept ones.")
@click.option("--review", is_flag=True, help="Play the rows in order, with labels as the reviewer.")
@click.option("--against", metavar="OLD_APP", help="Compare with that app on the same rows.")
def command(
    spec: str,
    files: list[str],
    text_field: str,
    id_field: str,
    whole_row: bool,
    agent: str | None,
    as_json: bool,
    dates: DateOrder | None,
    cache: Path,
    fresh: bool,
    review: bool,
    against: str | None,
) -> None:
    """Measure an agent on labelled rows.

    Each row has `expected`, an object with the right value of some fields, or CSV columns such as
    `expected.total`. The model never sees them. Answers are kept by their request, so running
    again, as after an interruption, pays only for requests that are new.

    A workflow's function steps are really run. To measure one of its agents with no step run, name
    that with --agent.

    \b
    Examples:
      redraft eval examples/receipts.py examples/receipts.jsonl
      redraft eval new.py labelled.jsonl --against old.py
    """
    if review and against:
        raise click.UsageError("--review and --against are two measurements: give one")
    settings = Settings.load()
    app = load_app(spec, settings)
    plan, tally = choose_or_step(app, agent), Tally()
    from redraft.cli.trial import Trial

    new = Trial(app, plan, dates, tally, is_stream=review)
    old = (
        Trial(*_same_agent(against, agent or plan.name, settings), dates, Tally())
        if against
        else None
    )
    kept, layout = (
        KeptAnswers(cache, fresh=fresh),
        RowFormat(text_field, id_field, whole_row, EXPECTED, bool(plan.load)),
    )
    seen: list[Entry] = []

    async def labelled() -> AsyncIterator[Entry | BadEntry]:
        most = plan.max_bytes(settings.max_document_bytes)
        async for each in documents(files, layout, most, tally.note):
            try:
                if isinstance(each, Entry):
                    labels = labels_of(each.fields)
                    for name, label in new.card.misfits(labels).items():
                        said = f"{one_line(str(label), 40)!r} cannot be a value of {name}"
                        tally.note(f"{each.where}: the label {said}, and is left out")
                    if not new.card.usable(labels):
                        raise LookupError("none of its labels names a field of the record")
            except LookupError as error:
                each = BadEntry(each.where, str(error))
            if old and isinstance(each, Entry):
                seen.append(each)
            yield each

    async def again() -> AsyncIterator[Entry]:
        for each in seen:
            yield each

    found = running.run(new.run(labelled(), kept))
    if not tally.total:
        raise SetupError(f"no row could be scored: each needs a document and {EXPECTED!r}")
    if old:
        found["old"] = running.run(old.run(again(), kept))
        found |= compared([(each.id, old.is_correct(each), new.is_correct(each)) for each in seen])
    found["reused_answers"] = kept.reused
    say_json(found) if as_json else report.show(found)
    reused = f"; {plural(kept.reused, 'answer')} reused from {cache}" if kept.reused else ""
    tally.close(tally.summary + reused)
    raise SystemExit(1 if tally.bad_rows else 0)


def _same_agent(spec: str, name: str, settings: Settings) -> tuple[App, Plan]:
    app = load_app(spec, settings)
    plan = next(iter(plans(app).values()))
    is_only = len(plans(app)) == 1 and name.rpartition(".")[2] not in plan.steps
    return app, plan if is_only else choose_or_step(app, name)
