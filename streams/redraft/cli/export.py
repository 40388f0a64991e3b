"""`redraft export`"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from redraft.archive import opening
from redraft.cli import options, running
from redraft.cli.tally import line_of, quotes_of
from redraft.cli.terminal import say
from redraft.correction.phrases import plural
from redraft.datasets import sheets
from redraft.datasets.columns import QUOTES
from redraft.settings import Settings
from redraft_validators import SetupError

if TYPE_CHECKING:
    from redraft.archive.database import Database


@click.command("export")
@options.name
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write to this .jsonl, .csv, .xlsx or .parquet file.",
)
@click.option("--evidence", is_flag=True, help="Say where each value stands, where that is known.")
def command(name: str, out: Path, evidence: bool) -> None:
    """Write the latest ending of each id of agent NAME, as `run --out` does.

    It needs REDRAFT_ARCHIVE.

    \b
    Example:
      redraft export invoices --out invoices.csv
    """
    archive, write = opening.required(Settings.load(), "export"), sheets.writer_for(out)
    from redraft.archive import reading

    if not out.parent.is_dir():
        raise SetupError(f"there is no folder {out.parent}")

    def export(database: "Database") -> int:
        with database.transaction() as connection:
            agents, last = reading.agents(connection), reading.last_number(connection)
        if name not in agents:
            raise SetupError(reading.no_agent(name, agents))
        partial, count = out.with_name(f".{out.name}.partial"), 0
        # Finding a table's columns takes several passes. The spool saves querying for each.
        with tempfile.TemporaryFile("w+", encoding="utf-8", dir=out.parent) as spool:
            has_quotes = evidence and sheets.takes_quotes(write)
            for each, text in reading.records(database, name, last, with_texts=has_quotes):
                count += 1
                quotes = {QUOTES: quotes_of(each.ending, text)} if has_quotes else {}
                print(json.dumps(line_of(each.ending, evidence=evidence) | quotes), file=spool)

            def lines() -> Iterator[dict[str, Any]]:
                spool.seek(0)
                return map(json.loads, spool)

            try:
                write(partial, lines, agents[name].formats)
                partial.replace(out)
            finally:
                partial.unlink(missing_ok=True)
        return count

    say(f"Exported {plural(running.run(archive.do(export)), 'document')} to {out}", err=True)
