"""`redraft review`"""

import getpass
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click
from pydantic_core import to_json

from redraft.app import plans
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import Message
from redraft.cli import options, running
from redraft.cli.loading import choose, load_app, opened
from redraft.cli.tally import Tally
from redraft.cli.terminal import one_line, say, say_json, say_table
from redraft.correction.phrases import iso_time, plural
from redraft.formats import cases, topic_names
from redraft.review import reviews
from redraft.settings import Settings
from redraft_validators import SetupError

_SCREEN_PORT = 6067


@click.group("review")
def command() -> None:
    """Decide the documents that wait for a person."""


@command.command("serve")
@click.argument("spec", metavar="APP")
@click.option("--agent", metavar="NAME", help="Only this agent's documents.")
@click.option("--port", type=click.IntRange(0, 65535), help="[default: REDRAFT_HTTP_PORT, or 6067]")
@click.option("--by", metavar="WHO", help="Who signs, if there is no login. [default: your user]")
def serve(spec: str, agent: str | None, port: int | None, by: str | None) -> None:
    """Serve the reviewers' screen until stopped.

    It listens on loopback, unless it has a login: REDRAFT_REVIEW_USERS, or
    REDRAFT_REVIEW_USER_HEADER behind a proxy.
    """
    from redraft.screen.http import serving

    settings = Settings.load()
    app = load_app(spec, settings)
    served = [plan for plan in plans(app).values() if plan.has_review or settings.archive]
    if not (chosen := [choose(app, agent)] if agent else served):
        raise SetupError(
            "no agent of the app has review=: give one review=Review(), "
            "or set REDRAFT_ARCHIVE to look documents up"
        )
    if port is None:
        port = settings.http_port if "http_port" in settings.model_fields_set else _SCREEN_PORT

    async def run() -> None:
        stop = running.stop_signal()
        screen = serving(settings, chosen, port, lambda: by or getpass.getuser())
        async with opened(app, settings, stop), screen as address:
            say(f"The review screen is at {address}", err=True)
            await stop.wait()

    running.run(run())


@command.command("list")
@options.name
@options.as_json
def list_(name: str, as_json: bool) -> None:
    """List the documents of agent NAME that wait, oldest first.

    With --json, each line has the document and the draft too.
    """
    settings = Settings.load()

    async def each() -> int:
        rows: list[list[Any]] = []
        async for message, value in reviews.waiting(KafkaBroker(settings), settings, name):
            row: dict[str, Any] = {"id": message.id, "origin": message.origin}
            row["time"] = iso_time(message.timestamp)
            row |= {key: value.get(key) for key in ("reason", "confidence", "step")}
            if as_json:
                say_json(row | {key: value.get(key) for key in ("record", "document")})
            rows.append(list(row.values()))
        if rows and not as_json:
            say_table(("id", "origin", "time", "reason", "confidence", "step"), rows)
        return len(rows)

    say(f"{plural(running.run(each()), 'document')} waiting", err=True)


@command.command("resolve")
@click.argument("spec", metavar="APP")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--by", metavar="WHO", required=True, help="Who signs the decisions.")
@options.agent
def resolve(spec: str, file: str, by: str, agent: str | None) -> None:
    """Send decisions on waiting documents and dead letters.

    FILE, or - for stdin, has JSON Lines: {"id": ..., "record": ...} or {"id": ..., "reject":
    "why"}. A line may add "overrule": true to pass a check, and "origin" where documents share an
    id. A line that is refused is named on stderr, and the exit status is then 1.
    """
    from redraft.cli.resolve import resolve_all

    if not (by.strip() and by.isprintable() and len(by) <= 200):
        raise click.UsageError("--by takes a name")
    settings, tally = Settings.load(), Tally()
    app = load_app(spec, settings)
    reviewed = [plan.name for plan in plans(app).values() if plan.has_review]
    plan = choose(app, agent or (reviewed[0] if len(reviewed) == 1 else None))

    async def run() -> int:
        async with opened(app, settings, running.stop_signal()):
            return await resolve_all(settings, plan, file, by.strip(), tally)

    tally.close(f"Sent {plural(running.run(run()), 'decision')}")
    raise SystemExit(1 if tally.bad_rows else 0)


@command.command("export")
@options.name
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="[default: stdout]")
@click.option("--step", metavar="NAME", help="Only this agent of a workflow.")
def export(name: str, out: Path | None, step: str | None) -> None:
    """Write agent NAME's reviewed documents as a labelled file, for `redraft eval`."""
    settings = Settings.load()

    async def rows() -> AsyncIterator[dict[str, Any]]:
        for lesson, tenant in await reviews.lessons(KafkaBroker(settings), settings, name):
            if lesson.document and lesson.reject is None and step in (None, lesson.step):
                row = {"id": lesson.id, "text": lesson.document, "expected": lesson.record}
                yield row | ({"tenant": tenant} if tenant else {})

    async def write() -> int:
        found = [row async for row in rows()]
        if out:
            out.write_bytes(b"".join(to_json(row) + b"\n" for row in found))
        for row in () if out else found:
            say_json(row)
        return len(found)

    say(f"Exported {plural(running.run(write()), 'document')}", err=True)


@command.command("erase")
@options.name
@click.argument("id")
@click.option("--origin", help="Only this one of the documents with that id.")
def erase(name: str, id: str, origin: str | None) -> None:
    """Erase a decided document from agent NAME's look-alikes and labels.

    Workers forget it at once. Kafka drops its text from .review and .reviewed at the next
    compaction. Its input and its record stay on their own topics, and in the archive: for those,
    use `redraft erase`.
    """
    broker = KafkaBroker(Settings.load())

    async def run() -> int:
        found: dict[tuple[str, int, bytes | None], Message] = {}
        async for message in reviews.read(broker, name, topic_names.REVIEWS):
            if message.id == id and origin in (None, message.origin):
                found.setdefault((message.topic, message.partition, message.key), message)
        decided = {key for topic, _, key in found if topic.endswith(".reviewed")}
        if not decided:
            advice = "it still waits: reject it first" if found else "check the id"
            raise SetupError(f"no decided document has the id {one_line(id, 200)}: {advice}")
        async with broker.producer() as producer:
            for message in found.values():
                if message.key in decided:
                    await producer.send(cases.erased(message))
        return len(decided)

    say(f"Erased {plural(running.run(run()), 'review')}", err=True)
