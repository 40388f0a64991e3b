"""`redraft eval`"""

import functools
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from redraft.app import App, plans
from redraft.archive import opening
from redraft.cli import options, report, running
from redraft.cli.loading import choose, choose_or_step, load_app
from redraft.cli.tally import Tally
from redraft.cli.terminal import one_line, say_json
from redraft.correction.phrases import plural
from redraft.correction.plan import Plan
from redraft.datasets.documents import BadEntry, Entry, RowFormat, documents
from redraft.evaluation.comparison import compared
from redraft.evaluation.gate import gate
from redraft.evaluation.labelled import EXPECTED, labels_of
from redraft.evaluation.scorecard import Scorecard
from redraft.model.kept import KeptAnswers
from redraft.settings import Settings
from redraft_validators import SetupError
from redraft_validators.labels import DateOrder

if TYPE_CHECKING:
    from redraft.cli.shadow import Shadow

_LEAST_MARGIN = 0.0001


@click.command("eval")
@click.argument("spec", metavar="APP")
@options.optional_files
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
@click.option(
    "--no-worse-than",
    "margin",
    type=float,
    metavar="SHARE",
    help="With --against: exit 1 unless the share of correct records is shown to fall by less.",
)
@click.option("--archive", is_flag=True, help="Run on archived documents, with no effect.")
@options.moment("--since", "With --archive: only from then on, an age (2h, 7d) or a time (UTC).")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="With --archive: only so many.")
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
    margin: float | None,
    archive: bool,
    since: float | None,
    sample: int | None,
) -> None:
    """Measure an agent on labelled rows, or on archived documents.

    Each row has `expected`, an object with the right value of some fields, or CSV columns such as
    `expected.total`. The model never sees them. Answers are kept by their request, so running
    again, as after an interruption, pays only for requests that are new.

    A workflow's function steps are really run. To measure one of its agents with no step run, name
    that with --agent.

    With --archive, no step is run, and nothing is published or archived. What people decided counts
    as labels. For the other documents, it says which fields would change.

    \b
    Examples:
      redraft eval examples/receipts.py examples/receipts.jsonl
      redraft eval new.py labelled.jsonl --against old.py --no-worse-than 0.01
      redraft eval new.py --archive --since 7d --sample 500
    """
    _require_one_measurement(bool(files), archive, review, against, margin)
    if not archive and (since, sample) != (None, None):
        raise click.UsageError(
            "--since and --sample choose among archived documents: add --archive"
        )
    settings = Settings.load()
    app = load_app(spec, settings)
    plan, tally = (choose if archive else choose_or_step)(app, agent), Tally()
    from redraft.cli.trial import Trial

    shadow_of = _shadows(settings, plan.name, since, sample) if archive else lambda _: None
    shadow, old = shadow_of(plan), None
    new = Trial(app, plan, dates, tally, is_stream=review, shadow=shadow)
    if against:
        old_app, old_plan = _load_old(against, agent or plan.name, settings)
        old = Trial(old_app, old_plan, dates, Tally(), shadow=shadow_of(old_plan))
    layout = RowFormat(text_field, id_field, whole_row, EXPECTED, bool(plan.load))
    rows = documents(files, layout, plan.max_bytes(settings.max_document_bytes), tally.note)
    kept, seen = KeptAnswers(cache, fresh=fresh), list[Entry]()

    async def first() -> AsyncIterator[Entry | BadEntry]:
        async for each in shadow.entries() if shadow else _labelled(rows, new.card, tally):
            if old and isinstance(each, Entry) and (not shadow or EXPECTED in each.fields):
                seen.append(each)
            yield each

    async def again() -> AsyncIterator[Entry]:
        for each in seen:
            yield each

    found = running.run(new.run(first(), kept))
    if not tally.total:
        raise SetupError(f"no row could be scored: each needs a document and {EXPECTED!r}")
    if old and not seen:
        raise SetupError("--against needs labels, and no person has decided any of these documents")
    if old:
        found["old"] = running.run(old.run(again(), kept))
        found |= compared([(each.id, old.is_correct(each), new.is_correct(each)) for each in seen])
    if margin is not None:
        found["gate"] = asdict(gate(len(seen), len(found["mended"]), len(found["broke"]), margin))
    found["reused_answers"] = kept.reused
    say_json(found) if as_json else report.show(found)
    reused = f"; {plural(kept.reused, 'answer')} reused from {cache}" if kept.reused else ""
    tally.close(tally.summary + reused)
    is_refused = margin is not None and found["gate"]["verdict"] != "no worse"
    if is_refused and as_json:
        tally.note(report.gate_in_words(found))
    raise SystemExit(1 if tally.bad_rows or is_refused else 0)


def _require_one_measurement(
    has_files: bool, archive: bool, review: bool, against: str | None, margin: float | None
) -> None:
    if has_files == archive:
        raise click.UsageError("give either FILE... or --archive")
    if review and (against or archive):
        other = "--against" if against else "--archive"
        raise click.UsageError(f"--review and {other} are two measurements: give one")
    if margin is not None and not against:
        raise click.UsageError("--no-worse-than needs --against OLD_APP")
    if margin is not None and not _LEAST_MARGIN <= margin < 1:
        said = f"--no-worse-than is a share of the rows, from {_LEAST_MARGIN} to below 1"
        raise click.UsageError(
            f"{said}: 0.01 is one in a hundred. No rows could show a margin of 0"
        )


def _shadows(
    settings: Settings, agent: str, since: float | None, sample: int | None
) -> "Callable[[Plan], Shadow | None]":
    archive = opening.required(settings, "eval --archive")
    from redraft.cli import shadow

    names = running.run(shadow.choose(archive, agent, since, sample))
    return functools.partial(shadow.Shadow, archive, agent, names)


async def _labelled(
    rows: AsyncIterator[Entry | BadEntry], card: Scorecard, tally: Tally
) -> AsyncIterator[Entry | BadEntry]:
    async for each in rows:
        try:
            if isinstance(each, Entry):
                labels = labels_of(each.fields)
                for name, label in card.misfits(labels).items():
                    said = f"{one_line(str(label), 40)!r} cannot be a value of {name}"
                    tally.note(f"{each.where}: the label {said}, and is left out")
                if not card.usable(labels):
                    raise LookupError("none of its labels names a field of the record")
        except LookupError as error:
            each = BadEntry(each.where, str(error))
        yield each


def _load_old(spec: str, name: str, settings: Settings) -> tuple[App, Plan]:
    app = load_app(spec, settings)
    plan = next(iter(plans(app).values()))
    is_only = len(plans(app)) == 1 and name.rpartition(".")[2] not in plan.steps
    return app, plan if is_only else choose_or_step(app, name)
