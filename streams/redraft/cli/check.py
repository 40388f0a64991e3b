"""`redraft check`"""

import asyncio
import contextlib
from dataclasses import replace

import click

from redraft.app import App, plans
from redraft.check import services
from redraft.check.finding import Finding, tried
from redraft.check.kafka import kafka_findings
from redraft.check.models import model_findings, price_findings
from redraft.cli import options, running
from redraft.cli.loading import load_app, opened
from redraft.cli.terminal import one_line, say, say_json
from redraft.model.client import sdk_of
from redraft.settings import Settings
from redraft_validators import SetupError


@click.command("check")
@click.argument("spec", metavar="APP")
@options.as_json
def command(spec: str, as_json: bool) -> None:
    """Try each outside thing that the app is set to use.

    It prints a line for each, with the fix if it fails, and then exits with 1. It makes one small
    call for each agent and model, and publishes nothing.
    """
    name = "settings"
    try:
        settings = Settings.load()
        name = "app"
        app = load_app(spec, settings)
    except SetupError as error:
        findings = [Finding(name, "failed", str(error))]
    else:
        found = running.run(_findings(app, settings))
        findings = [replace(each, detail=settings.redact(each.detail)) for each in found]
    for each in findings:
        if as_json:
            say_json(each)
        else:
            say(f"{each.status:8} {each.check}: {one_line(each.detail, 1000)}")
    raise SystemExit(1 if any(each.status == "failed" for each in findings) else 0)


async def _findings(app: App, settings: Settings) -> list[Finding]:
    own, group = list(plans(app).values()), settings.group or app.name
    has_broker = "broker" in settings.model_fields_set or any(each.source for each in own)

    async def models() -> list[Finding]:
        """Redis is checked first, since the calls draw on its budget. They run in the lifespan."""
        redis = services.redis_findings(own, settings, group, has_broker=has_broker)
        found = await tried("Redis", redis, "check REDRAFT_REDIS_URL")
        has_redis = any(each.status == "ok" for each in found)
        stack = contextlib.AsyncExitStack()

        async def enter() -> list[Finding]:
            await stack.enter_async_context(opened(app, settings, asyncio.Event()))
            return [Finding("lifespan", "ok", "it starts")] if app._lifespan else []

        async def leave() -> list[Finding]:
            await stack.aclose()
            return []

        found += await tried("lifespan", enter(), "check what it connects to")
        try:
            calls = await model_findings(own, settings, group, app._api_key, has_redis=has_redis)
        except SetupError as error:
            calls = [Finding("model", "failed", str(error))]
        finally:
            found += await tried("lifespan", leave(), "check how it closes")
        return [*calls, *price_findings(own, settings), *found]

    async def kafka() -> list[Finding]:
        if not has_broker:
            return [Finding("Kafka", "skipped", "only a worker needs it: set REDRAFT_BROKER")]
        return await tried("Kafka", kafka_findings(own, settings, group), "check REDRAFT_BROKER")

    # An SDK takes seconds to import. Later, that would use up the other checks' time.
    with contextlib.suppress(SetupError):
        for server in settings.servers:
            sdk_of(server)
    registry = services.registry_findings(own, settings)
    readers = services.reader_findings(own, settings)
    every = await asyncio.gather(
        models(),
        kafka(),
        tried("schema registry", registry, "check REDRAFT_SCHEMA_REGISTRY_URL"),
        tried("document store", services.store_findings(settings), "check the AWS_ variables"),
        tried("archive", services.archive_findings(own, settings), "check REDRAFT_ARCHIVE"),
        tried("readers", readers, "the machine may be too busy", slow="warning"),
    )
    return [each for found in every for each in found]
