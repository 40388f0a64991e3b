"""`redraft status`"""

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from redraft.broker.kafka.broker import KafkaBroker
from redraft.cli import options, running
from redraft.cli.report import show_bounds
from redraft.cli.terminal import say, say_json, say_table
from redraft.formats import topic_names
from redraft.settings import Settings
from redraft.topics import creating

if TYPE_CHECKING:
    from redraft.ops.status import Status


@click.command("status")
@options.name
@options.as_json
def command(name: str, as_json: bool) -> None:
    """Say whether agent NAME's documents are flowing, and if not why.

    The figures are the whole group's, read from the broker alone. The group is REDRAFT_GROUP, or
    else the one whose workers last served the agent.
    """
    status = running.run(_read(Settings.load(), name))
    if as_json:
        say_json(status)
        return
    verdict = status.verdict
    say(f"{verdict.headline}: {verdict.detail}. {verdict.advice}".rstrip())
    if status.reported_seconds is not None:
        say(f"A worker last reported {status.reported_seconds} s ago.")
    say()
    lags: dict[str, tuple[int, int]] = {}
    for each in status.partitions:
        kind = topic_names.kind_of(name, each.topic)
        lag, oldest = lags.get(kind, (0, 0))
        lags[kind] = (lag + each.lag, max(oldest, each.oldest_seconds))
    say_table(
        ("topic", "written", "unfinished", "oldest (s)"),
        [
            (
                f"{name}.{kind}" if kind in topic_names.KINDS else kind,
                count,
                *lags.get(kind, ("", "")),
            )
            for kind, count in status.counts.items()
        ],
    )
    show_bounds(status.bounds)


async def _read(settings: Settings, name: str) -> "Status":
    from redraft.ops.status import Survey

    broker = KafkaBroker(settings)
    counts = await creating.ensure(broker, [], existing=[f"{name}.input"])
    async with broker.client() as client:
        survey = Survey(client)
        group, sources = await survey.find_group(name, settings.group)
        status = await survey.status(name, group, sources, counts)
        return replace(status, bounds=await survey.bounds(name, group, counts))
