"""`redraft dead-letters`"""

import asyncio
import base64
import contextlib
import textwrap
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click

from redraft.archive.opening import archive_for
from redraft.broker.errors import MessageTooLarge
from redraft.broker.interface import Broker
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import Message
from redraft.cli import options, running
from redraft.cli.terminal import one_line, say, say_json, say_table
from redraft.correction.feedback import listed
from redraft.correction.phrases import iso_time, plural
from redraft.correction.source import NoText, as_text
from redraft.formats import topic_names
from redraft.formats.messages import REPLAYS, DeadLetter, about_the_input
from redraft.registry import framing
from redraft.registry.errors import RegistryDown
from redraft.settings import Settings
from redraft.topics import creating, dead_letters, versions
from redraft_validators import SetupError

_REPLAYS_AT_ONCE = 50


@dataclass(frozen=True, slots=True)
class _Filter:
    name: str
    ids: Sequence[str]
    reasons: Sequence[str]
    since: float | None
    until: float | None

    async def counts(self, broker: Broker, create: Sequence[str] = ()) -> dict[str, int]:
        return await creating.ensure(broker, create, existing=[f"{self.name}.dead-letter"])

    async def letters(
        self, broker: Broker, counts: Mapping[str, int], *, quiet: bool = False
    ) -> AsyncIterator[tuple[Message, DeadLetter]]:
        ids = set(self.ids)
        unseen = {*self.ids, *self.reasons}
        every = dead_letters.letters(
            broker, self.name, counts, self.since, archive_for(Settings.load())
        )
        async for message, letter in every:
            unseen -= {letter.id, letter.reason}
            if (
                (not ids or letter.id in ids)
                and (not self.reasons or letter.reason in self.reasons)
                and (self.until is None or message.timestamp < self.until)
            ):
                yield message, letter
        if unseen and not quiet:
            say(f"No dead letter has the id or reason {', '.join(sorted(unseen))}", err=True)


def _filtered(function: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        options.moment("--until", "Only those from before then."),
        options.moment("--since", "Only those from then on: an age (2h, 7d) or a time (UTC)."),
        click.option("--reason", "reasons", multiple=True, help="Only this reason. Repeatable."),
        click.argument("ids", metavar="[ID]...", nargs=-1),
        options.name,
    ):
        function = decorate(function)
    return function


@click.group("dead-letters")
def command() -> None:
    """List, show and replay an agent's dead letters."""


@command.command("list")
@_filtered
@options.as_json
def list_(as_json: bool, **chosen: Any) -> None:
    """List the dead letters of agent NAME, oldest first."""
    broker, wanted = KafkaBroker(Settings.load()), _Filter(**chosen)

    async def rows() -> list[dict[str, Any]]:
        counts = await wanted.counts(broker)
        sent = await dead_letters.replayed(broker, wanted.name, counts)
        return [
            {
                "id": letter.id,
                "time": iso_time(message.timestamp),
                "reason": letter.reason,
                "step": letter.step,
                "attempts": letter.attempts,
                "replays": message.count(REPLAYS),
                "replayed": dead_letters.replay_key(message) in sent,
                "error": one_line((letter.error or "").removeprefix("- "), 80),
            }
            async for message, letter in wanted.letters(broker, counts)
        ]

    found = sorted(running.run(rows()), key=lambda row: (row["time"], row["id"]))
    if as_json:
        for row in found:
            say_json(row)
    elif found:
        shown = [row | {"replayed": "yes" if row["replayed"] else "no"} for row in found]
        say_table(list(shown[0]), [["-" if v is None else v for v in r.values()] for r in shown])
    say(plural(len(found), "dead letter"), err=True)


@command.command("show")
@_filtered
@options.as_json
def show(as_json: bool, **chosen: Any) -> None:
    """Show dead letters whole: the document, each answer and what was wrong with it."""
    settings, wanted = Settings.load(), _Filter(**chosen)
    broker = KafkaBroker(settings)

    async def each() -> int:
        count = 0
        async with framing.opened(settings) as registry:
            async for message, letter in wanted.letters(broker, await wanted.counts(broker)):
                count += 1
                data = base64.b64decode(letter.document_base64 or "")
                headers = about_the_input(message.headers)
                if framing.is_framed(data, headers):
                    with contextlib.suppress(NoText, RegistryDown):
                        value = await framing.unframe(registry, message.topic, data, headers)
                        letter.document = as_text(value)
                say_json(letter) if as_json else _show(message, letter)
        return count

    if not running.run(each()):
        raise SetupError(f"no dead letter matches: see `redraft dead-letters list {wanted.name}`")


@command.command("replay")
@_filtered
@click.option("--dry-run", is_flag=True, help="Say what would be sent, and send nothing.")
@click.option("--again", is_flag=True, help="Also send those that were replayed before.")
@click.option("--force", is_flag=True, help="Also send those whose key has a later message.")
def replay(dry_run: bool, again: bool, force: bool, **chosen: Any) -> None:
    """Send dead letters back to NAME.input, each once.

    A replay keeps the id, key and headers, starts the attempts afresh, and adds one to the
    redraft-replays header. A letter from an ordered source is left alone if its key has a later
    message, since its record would replace a newer one.
    """
    raise SystemExit(
        running.run(_replay(KafkaBroker(Settings.load()), _Filter(**chosen), dry_run, again, force))
    )


async def _replay(broker: Broker, wanted: _Filter, dry_run: bool, again: bool, force: bool) -> int:
    name = wanted.name
    counts = await wanted.counts(broker, [] if dry_run else topic_names.of(name, ["replayed"]))
    sent = set() if again else await dead_letters.replayed(broker, name, counts)
    stop = running.stop_signal()
    results: list[bool] = []
    skipped = 0
    letters = wanted.letters(broker, counts, quiet=True)
    unsent = [
        versions.version_of(m) async for m, _ in letters if dead_letters.replay_key(m) not in sent
    ]
    outdated = {} if force else await versions.outdated(broker, counts, unsent)

    async def send(message: Message, letter: DeadLetter) -> bool:
        id = one_line(letter.id, 200)
        try:
            if why := outdated.get(message.origin):
                raise LookupError(f"{why} (--force sends it all the same)")
            value = await dead_letters.document(broker, counts, message, letter)
            if not dry_run:
                await dead_letters.replay(producer, name, message, letter, value)
        except LookupError as error:
            say(f"{id}: not sent: {one_line(str(error), 400)}", err=True)
            return False
        except MessageTooLarge:
            say(f"{id}: not sent: it is too large for {name}.input", err=True)
            return False
        say(id)
        return True

    async with broker.producer() as producer:
        sending = []
        async for message, letter in wanted.letters(broker, counts):
            if letter.reason == "erased" and not wanted.ids:
                continue
            if (key := dead_letters.replay_key(message)) in sent:
                skipped += 1
                continue
            sent.add(key)
            sending.append(asyncio.create_task(send(message, letter)))
            if len(sending) == _REPLAYS_AT_ONCE:
                results += await asyncio.gather(*sending)
                sending = []
            if stop.is_set():
                break
        results += await asyncio.gather(*sending)
    verb = "Would replay" if dry_run else "Replayed"
    before = f"; {skipped:,} replayed before (--again sends those too)" if skipped else ""
    say(f"{verb} {plural(sum(results), 'dead letter')}{before}", err=True)
    return 0 if all(results) and not stop.is_set() else 1


def _show(message: Message, letter: DeadLetter) -> None:
    def block(title: str, text: str) -> None:
        say(f"{title}\n{textwrap.indent(text, '    ', lambda line: True)}")

    step = f" in {letter.step}" if letter.step else ""
    when = iso_time(message.timestamp)
    say(f"== {one_line(letter.id, 200)}: {one_line(letter.reason + step, 200)}, {when}")
    say(f"{plural(letter.attempts, 'attempt')}, {plural(letter.tokens, 'token')}")
    if letter.error:
        block("Error", letter.error)
    if letter.document is not None:
        block("Document", letter.document)
    elif letter.source:
        block("Document", f"too large for a dead letter; it stands at {letter.source}")
    for number, entry in enumerate(letter.history, 1):
        lines = filter(None, [entry.answer, listed(entry.violations), entry.error])
        block(f"Try {number} ({one_line(entry.step, 100)})", "\n".join(lines))
    for name, error in letter.undo.items():
        block(f"Undo of {one_line(name, 100)}", f"failed: {error}" if error else "done")
    say()
