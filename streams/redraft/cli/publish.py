"""`redraft publish`"""

import asyncio
import hashlib
from collections.abc import AsyncIterator

import click

from redraft.broker.errors import BrokerError, MessageTooLarge
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import Headers, Message
from redraft.cli import options, running
from redraft.cli.tally import Tally, plural
from redraft.correction.intake import too_large
from redraft.datasets.documents import BadEntry, Entry, RowFormat, documents
from redraft.readers import kinds
from redraft.settings import Settings
from redraft.store import Store, file_too_large, store_for
from redraft.topics import creating
from redraft_validators import SetupError

_UNCONFIRMED = 2000
# With a store, a larger file goes by reference. Its dead letter then has room for its bytes.
_INLINE_BYTES = 250_000
_UNCONFIRMED_BYTES = 16 * 2**20


@click.command("publish", epilog=options.FILES_HELP)
@options.name
@options.files
def command(name: str, files: list[str], text_field: str, id_field: str, whole_row: bool) -> None:
    """Put documents on the topic NAME.input.

    The topic is created if it is missing. Each document's id is its key and its redraft-id header.

    \b
    Example:
      redraft publish trips examples/trips.jsonl
    """
    settings = Settings.load()
    layout, tally = RowFormat(text_field, id_field, whole_row), Tally()
    # With a store, a long text goes by reference, and the agent judges its length.
    most = settings.max_file_bytes if settings.document_store else settings.max_document_bytes
    source = documents(files, layout, most, tally.note)
    with tally.showing():
        count = running.run(publish(settings, name, source, tally))
    tally.close(f"Published {plural(count, 'document')} to {name}.input")
    raise SystemExit(1 if tally.bad_rows else 0)


async def publish(
    settings: Settings, name: str, source: AsyncIterator[Entry | BadEntry], tally: Tally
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
            await producer.send(Message(topic, id, value, [("redraft-id", id), *headers]))
        except MessageTooLarge:
            advice = "" if store else ": set REDRAFT_DOCUMENT_STORE to send it by reference"
            tally.refuse(BadEntry(document.where, f"too large for the topic {topic}{advice}"))
        except BrokerError as error:
            failures.append(f"{document.where} ({error.kind})")
        else:
            confirmed += 1
            tally.step(f"{confirmed:,} published")

    async with broker.producer() as producer:
        sending: list[asyncio.Task[None]] = []
        size = 0
        async for each in source:
            if isinstance(each, BadEntry):
                tally.refuse(each)
            elif isinstance(message := await _message_for(each, settings, store), BadEntry):
                tally.refuse(message)
            else:
                sending.append(asyncio.create_task(send(each, *message)))
                size += len(message[0])
            if len(sending) >= _UNCONFIRMED or size > _UNCONFIRMED_BYTES:
                await asyncio.gather(*sending)
                sending, size = [], 0
            if failures:
                break
        await asyncio.gather(*sending)
    if failures:
        raise SetupError(
            f"the broker did not take {failures[0]} and {len(failures) - 1} more, and the rest "
            f"were not sent; {confirmed:,} were published"
        )
    return confirmed


async def _message_for(
    entry: Entry, settings: Settings, store: Store | None
) -> tuple[bytes, Headers] | BadEntry:
    """The value and the headers. A large document is put in the store first."""
    try:
        if entry.path and entry.path.stat().st_size > settings.max_file_bytes:
            return BadEntry(entry.where, str(file_too_large(settings.max_file_bytes)))
        value = entry.path.read_bytes() if entry.path else entry.text.encode()
    except OSError as error:
        return BadEntry(entry.where, error.strerror or str(error))
    is_email = entry.path and kinds.kind_of(value, name=entry.path.name) == "email"
    if len(value) > settings.max_file_bytes:
        return BadEntry(entry.where, str(file_too_large(settings.max_file_bytes)))
    if store and len(value) > _INLINE_BYTES:
        name = f"published/{hashlib.sha256(value).hexdigest()}{'.eml' if is_email else ''}"
        await store.put(name, value)
        return store.uri(name).encode(), [("content-type", kinds.REFERENCE.encode())]
    if not entry.path and len(value) > settings.max_document_bytes:
        said = too_large(settings.max_document_bytes).message
        return BadEntry(entry.where, f"{said}, and set REDRAFT_DOCUMENT_STORE")
    return value, [("content-type", kinds.EMAIL.encode())] if is_email else []
