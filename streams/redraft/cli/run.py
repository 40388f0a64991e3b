"""`redraft run`"""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from redraft.app import plans
from redraft.cli import options, running
from redraft.cli.loading import choose, load_app
from redraft.cli.tally import Tally
from redraft.correction.events import Ending
from redraft.correction.phrases import plural
from redraft.datasets.documents import BadEntry, Entry, RowFormat, documents
from redraft.settings import Settings

if TYPE_CHECKING:
    from redraft.engine.runtime import Runtime


@click.command("run", epilog=options.FILES_HELP)
@click.argument("spec", metavar="APP")
@options.files
@options.agent
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this .jsonl, .csv, .xlsx or .parquet file.",
)
@click.option("--resume", is_flag=True, help="Go on with an earlier run to the same --out.")
@click.option("--evidence", is_flag=True, help="Say where each grounded value stands.")
@click.option("--estimate", is_flag=True, help="Say what the files would cost, and make no call.")
def command(
    spec: str,
    files: list[str],
    text_field: str,
    id_field: str,
    whole_row: bool,
    agent: str | None,
    out: Path | None,
    resume: bool,
    evidence: bool,
    estimate: bool,
) -> None:
    """Turn files into records, with no broker.

    APP is file.py[:attribute] or module[:attribute]; the attribute defaults to `app`. Each
    document gets one JSON line on stdout as it ends. Progress and a summary go to stderr.

    \b
    Examples:
      redraft run examples/trips.py examples/trips.jsonl > records.jsonl
      redraft run examples/invoices.py inbox/ --out invoices.csv --resume
    """
    if resume and not out:
        raise click.UsageError("--resume needs --out")
    if out and any(out.exists() and out.samefile(each) for each in files if each != "-"):
        raise click.UsageError("--out must not be one of the files that are read")
    settings = Settings.load()
    app = load_app(spec, settings)
    # An inbox's kinds get their documents from it, so they are never the default agent.
    kinds = {own.name for each in plans(app).values() for own in each.destinations}
    entrances = [name for name in plans(app) if name not in kinds]
    plan = choose(app, agent or (entrances[0] if len(entrances) == 1 else None))
    has_effects = any(each.effects for each in (plan, *plan.destinations))
    layout, tally = RowFormat(text_field, id_field, whole_row, has_load=bool(plan.load)), Tally()
    source = documents(files, layout, plan.max_bytes(settings.max_document_bytes), tally.note)
    if estimate:
        from redraft.cli.estimate import show

        running.run(show(plan, settings, source, tally))
        if plan.kinds:
            tally.note("That is only the sorting. For the pieces, estimate a kind with --agent.")
        raise SystemExit(1 if tally.bad_rows else 0)
    from redraft.cli.batch import run_all
    from redraft.cli.results import Results

    results = Results(out, plan, resume=resume, evidence=evidence) if out else None
    if results and results.has_new_prompts:
        tally.note("The app's prompt has changed. Documents that have ended keep their records.")

    async def wanted() -> AsyncIterator[Entry | BadEntry]:
        async for each in source:
            if isinstance(each, BadEntry) or not results or results.is_wanted(each):
                yield each

    def ended(entry: Entry, ending: Ending) -> None:
        if results:
            results.add(entry, ending)
        for each in ending.family:
            tally.add(each) if results else tally.print(each, evidence=evidence)

    def prepare(runtime: "Runtime") -> None:
        runtime.wants_evidence = runtime.wants_scores = evidence
        runtime.journal = results.journal if results and has_effects else None

    try:
        kept = results.kept if results else None
        origin_of = results.origin_of if results else None
        running.run(
            run_all(app, plan, wanted(), tally, ended, kept, prepare=prepare, origin_of=origin_of)
        )
    except BaseException:
        if results:
            results.close(is_finished=False)
        if tally.total:
            tally.close(f"Stopped after {tally.summary}" + "; go on with --resume" * bool(results))
        raise
    if results:
        results.close(is_finished=True)
    before = (
        f"; {plural(results.skipped, 'document')} had ended before"
        if results and results.skipped
        else ""
    )
    tally.close(tally.summary + before)
    raise SystemExit(1 if tally.bad_rows else 0)
