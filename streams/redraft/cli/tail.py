"""`redraft tail`"""

import contextlib

import click

from redraft.archive.opening import archive_for
from redraft.broker import reading
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import partitions_of
from redraft.cli import options, running
from redraft.cli.tally import Tally
from redraft.formats import topic_names
from redraft.registry import framing
from redraft.settings import Settings
from redraft.topics import creating
from redraft.topics.endings import read_ending
from redraft.topics.erased import hiding


@click.command("tail")
@options.name
@click.option("-n", "--count", type=click.IntRange(min=1), help="Stop after this many outcomes.")
@click.option("--follow/--no-follow", default=True, help="Wait for more, which is the default.")
@click.option("--new", is_flag=True, help="Skip the outcomes that are already there.")
def command(name: str, count: int | None, follow: bool, new: bool) -> None:
    """Print the outcomes of agent NAME, as `run` does.

    It reads NAME.validated, NAME.fallback and NAME.dead-letter from their start, joins no group,
    and goes on until Ctrl-C.

    \b
    Example:
      redraft tail trips --no-follow > records.jsonl
    """
    settings = Settings.load()
    tally, archive = Tally(), archive_for(settings)
    tally.expect(count)

    async def tail() -> None:
        stop, broker = running.stop_signal(), KafkaBroker(settings)
        ends = topic_names.of(name, topic_names.ENDS)
        # Documents may be published, and awaited, before the first worker has started.
        counts = await creating.ensure(broker, ends, existing=[f"{name}.input"])
        batches = reading.read(broker, partitions_of(counts, ends), follow=follow, only_new=new)
        async with contextlib.aclosing(batches), framing.opened(settings) as registry:
            async for batch in batches:
                is_hidden = await hiding(archive if batch else None, name)
                shown = [each for each in batch if not is_hidden(each)]
                for message in shown[: count and count - tally.total]:
                    tally.print(await read_ending(message, registry))
                if stop.is_set() or tally.total == count:
                    break

    with tally.showing():
        running.run(tail())
    tally.close(tally.summary)
