"""`redraft patterns`"""

import click

from redraft.archive.opening import archive_for
from redraft.broker import reading
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import partitions_of
from redraft.cli import options, running
from redraft.cli.terminal import one_line, say, say_json, say_table
from redraft.formats import topic_names
from redraft.ops.patterns import Pattern, Patterns
from redraft.settings import Settings
from redraft.topics import creating
from redraft.topics.erased import hiding


@click.command("patterns")
@options.name
@options.moment("--since", "Only messages from then on: an age (2h, 7d) or a time (UTC).")
@click.option(
    "--top", type=click.IntRange(min=1), default=20, show_default=True, help="Rules shown."
)
@options.as_json
def command(name: str, since: float | None, top: int, as_json: bool) -> None:
    """Rank agent NAME's failures by field and rule.

    For each: the documents that broke it, how many a correction mended, how many gave up, and the
    tokens that its corrections cost. A rule that is often broken and seldom mended is where the
    prompt needs rewriting.
    """
    ranked = running.run(_read(Settings.load(), name, since))[:top]
    if as_json:
        say_json(ranked)
        return
    if not ranked:
        say("No failures on the topics.")
        return
    say_table(
        ("#", "step", "field", "rule", "documents", "mended", "gave up", "tokens"),
        [
            (rank, p.step, p.field or "-", p.rule, p.documents, p.mended, p.gave_up, p.tokens)
            for rank, p in enumerate(ranked, 1)
        ],
    )
    say("\nExamples")
    for rank, pattern in enumerate(ranked, 1):
        say(f"{rank:>3}  {one_line(pattern.example_id, 40)}  {one_line(pattern.example, 200)}")


async def _read(settings: Settings, name: str, since: float | None) -> list[Pattern]:
    broker = KafkaBroker(settings)
    counts = await creating.ensure(broker, [], existing=[f"{name}.input"])
    patterns, is_hidden = Patterns(), await hiding(archive_for(settings), name)
    for kinds in (("retry", "backoff"), ("dead-letter",), ("validated", "fallback")):
        wanted = partitions_of(counts, topic_names.of(name, kinds))
        async for batch in reading.read(broker, wanted, since=since):
            for message in (each for each in batch if not is_hidden(each)):
                patterns.add(message.topic.rpartition(".")[2], message)
    return patterns.ranked()
