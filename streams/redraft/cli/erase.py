"""`redraft erase`"""

import os

import click

from redraft.archive import opening
from redraft.broker.kafka.broker import KafkaBroker
from redraft.cli import options, running
from redraft.cli.terminal import say, say_json
from redraft.engine.file_text import FileReader
from redraft.erasing.wanted import Wanted
from redraft.settings import Settings


@click.command("erase")
@options.name
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--key", "keys", multiple=True, metavar="KEY", help="Those with this Kafka key.")
@options.headers("Those with this header. Repeatable.")
@options.as_json
def command(
    name: str,
    ids: tuple[str, ...],
    keys: tuple[str, ...],
    headers: list[tuple[str, bytes]],
    as_json: bool,
) -> None:
    """Erase documents of agent NAME for good, and print a receipt.

    It asks no question. It covers all that was published before it, whether read or not. With
    several options, a document must meet them all. It needs REDRAFT_ARCHIVE, and the workers'
    other settings. If the receipt has anything NOT DONE, the exit status is 1.

    \b
    Example:
      redraft erase invoices --header customer=acme
    """
    if not (ids or keys or headers):
        raise click.UsageError("say which documents: give ids, --key or --header")
    if not all((*ids, *keys)):
        raise click.UsageError("an id or a key is empty")
    if len(keys) > 1:
        raise click.UsageError("no document has two keys: erase each in turn")
    settings = Settings.load()
    # Documents may be on the broker before any worker has created the archive.
    is_named = "broker" in settings.model_fields_set
    archive = opening.required(settings, "erase", must_exist=not is_named)
    from redraft.erasing.erase import erase

    texts = frozenset(each.encode(errors="replace").decode() for each in ids)
    wanted = Wanted(name, texts, os.fsencode(keys[0]) if keys else None, headers)
    files, broker = FileReader(settings, None), KafkaBroker(settings)
    receipt = running.run(erase(wanted, archive, files, broker, is_broker_named=is_named))
    for each in (receipt, *receipt.related):
        each.failures = list(map(settings.redact, each.failures))
    say_json(receipt) if as_json else say("\n".join(receipt.in_words()))
    raise SystemExit(1 if receipt.failures else 0)
