"""`redraft publish`"""

import asyncio
from collections.abc import AsyncIterator

import click

from redraft.broker.errors import BrokerError, MessageTooLarge
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import ID_HEADER, Message
from redraft.cli import options, running
from redraft.cli.tally import Tally
from redraft.correction.document import Headers
from redraft.correction.phrases import plural
from redraft.datasets import sending
from redraft.datasets.documents import BadEntry, Entry, RowFormat, documents
from redraft.settings import Settings
from redraft.store import store_for
from redraft.topics import creating
from redraft_validators import SetupError

_MAX_UNCONFIRMED = 2000
_MAX_UNCONFIRMED_BYTES = 16 * 2**20


@click.command("publish", epilog=options.FILES_HELP)
@options.name
@options.files
@options.headers("Set this header on each document. Repeatable.")
def command(
    name: str, files: list[str], text_field: str, id_field: str, whole_row: bool, headers: Headers
) -> None:
    """Put documents on the topic NAME.input.

    The topic is created if it is missing. Each document's id is its key and its redraft-id header.

    \b
    Examples:
      redraft publish trips examples/trips.jsonl
      redraft publish trips examples/trips.jsonl --header tenant=acme
    """
    settings = Settings.load()
    layout, tally = RowFormat(text_field, id_field, whole_row), Tally()
    source = documents(files, layout, sending.max_bytes(settings), tally.note)
    with tally.showing():
        count = running.run(publish(settings, name, source, tally, headers))
    tally.close(f"Published {plural(count, 'document')} to {name}.input")
    raise SystemExit(1 if tally.bad_rows else 0)


async def publish(
    settings: Settings,
    name: str,
    source: AsyncIterator[Entry | BadEntry],
    tally: Tally,
    given: Headers = (),
) -> int:
    """Returns how many documents the broker confirmed."""
    topic = f"{name}.input"
    created = f"Created {topic}: no worker has served {name} yet, so check the name."
    broker = KafkaBroker(settings)
    await creating.ensure(broker, [topic], on_create=lambda: tally.note(created))
    confirmed = 0
    failures: list[str] = []

    store = store_for(settings)

    async def send(document: Entry, value: bytes, headers: Headers) -> None:
        nonlocal confirmed
        id = document.id.encode()
        try:
            await producer.send(Message(topic, id, value, [(ID_HEADER, id), *given, *headers]))
        except MessageTooLarge:
            tally.refuse(sending.too_large_for(topic, document, store))
        except BrokerError as error:
            failures.append(f"{document.where} ({error.kind})")
        else:
            confirmed += 1
            tally.step(f"{confirmed:,} published")

    async with broker.producer() as producer:
        tasks: list[asyncio.Task[None]] = []
        size = 0
        async for each in source:
            if isinstance(each, BadEntry):
                tally.refuse(each)
            elif isinstance(message := await sending.value_of(each, settings, store), BadEntry):
                tally.refuse(message)
            else:
                tasks.append(asyncio.create_task(send(each, *message)))
                size += len(message[0])
            if len(tasks) >= _MAX_UNCONFIRMED or size > _MAX_UNCONFIRMED_BYTES:
                await asyncio.gather(*tasks)
                tasks, size = [], 0
            if failures:
                break
        await asyncio.gather(*tasks)
    if failures:
        raise SetupError(
            f"the broker did not take {failures[0]} and {len(failures) - 1} more, and the rest "
            f"were not sent; {confirmed:,} were published"
        )
    return confirmed
