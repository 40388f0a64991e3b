"""`redraft status`"""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from redraft.broker.kafka.broker import KafkaBroker
from redraft.cli import options, running
from redraft.cli.terminal import say, say_json, say_pairs, say_table
from redraft.formats import topic_names
from redraft.settings import Settings
from redraft.topics import creating

if TYPE_CHECKING:
    from redraft.ops.status import Status
    from redraft.review.queue import Reviews


@click.command("status")
@options.name
@options.as_json
def command(name: str, as_json: bool) -> None:
    """Say whether agent NAME's documents are flowing, and if not why.

    The figures are the whole group's, read from the broker alone. The group is REDRAFT_GROUP, or
    else the one whose workers last served the agent.
    """
    status, reviews = running.run(_read(Settings.load(), name))
    if as_json:
        review = reviews and asdict(reviews)
        bounds = review.pop("bounds") if review else []
        say_json(asdict(status) | {"review": review, "bounds": bounds})
        return
    verdict = status.verdict
    say(f"{verdict.headline}: {verdict.detail}. {verdict.advice}".rstrip())
    if status.reported_seconds is not None:
        say(f"A worker last reported {status.reported_seconds} s ago.")
    for header, rows in _tables(status).items():
        if rows:
            say()
            say_table(header, rows)
    if status.has_more_tenants:
        say("More tenants wait than are shown.")
    if backfill := status.backfill:
        say()
        say_pairs([("Backfill", ""), *backfill.rows])
        if backfill.holdup:
            say(f"Held: {backfill.holdup}.")
    if reviews:
        say()
        say_pairs([("Review", ""), *reviews.in_words()])


def _tables(status: "Status") -> dict[tuple[str, ...], list[tuple[str | int, ...]]]:
    name, lags = status.name, dict[str, tuple[int, int]]()
    for each in status.partitions:
        kind = topic_names.kind_of(name, each.topic)
        lag, oldest = lags.get(kind, (0, 0))
        lags[kind] = (lag + each.lag, max(oldest, each.oldest_seconds))
    return {
        ("topic", "written", "unfinished", "oldest (s)"): [
            (f"{name}.{kind}" if kind in topic_names.KINDS else kind, n, *lags.get(kind, ("", "")))
            for kind, n in status.counts.items()
        ],
        ("worker", "partitions", "state"): [
            (each.name or "of an earlier release", each.partitions, each.state)
            for each in status.workers
        ],
        ("running now", "documents", "longest (s)"): [
            (each["what"], each["documents"], each["seconds"]) for each in status.running
        ],
        ("tenant", "waiting", "limit", "starts again"): [
            (each["tenant"] or "(none)", each["documents"], each["limit"], _at(each["resets_at"]))
            for each in status.tenants
        ],
    }


def _at(time: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC" if time else ""


async def _read(settings: Settings, name: str) -> tuple["Status", "Reviews | None"]:
    from redraft.ops.status import Survey
    from redraft.review.log import ReviewLog
    from redraft.review.queue import Reviews, queue_of

    broker = KafkaBroker(settings)
    counts = await creating.ensure(broker, [], existing=[f"{name}.input"])
    async with broker.client() as client:
        survey = Survey(client)
        group, sources = await survey.find_group(name, settings.group)
        status = await survey.status(name, group, sources, counts)
        queue = await survey.queue(name, group, counts)
    # No worker has reported the queue, so it is read whole.
    if not queue and status.counts.get("review"):
        async with (log := ReviewLog(broker, name)).following():
            queue = queue_of(log)
    return status, Reviews.of(queue, status.ended) if queue else None
