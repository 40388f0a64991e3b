"""`redraft worker`"""

import asyncio
import contextlib
import faulthandler
import gc
import logging
import sys
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from redraft.app import App, plans
from redraft.broker.kafka.broker import KafkaBroker
from redraft.cli import running
from redraft.cli.loading import load_app, opened
from redraft.engine.together import together
from redraft.settings import Settings
from redraft_validators import SetupError

if TYPE_CHECKING:
    from redraft.worker.worker import Worker

log = logging.getLogger(__name__)

# Long enough for a probe to read the failure on /healthz.
_EXIT_DELAY_SECONDS = 2


@click.command("worker")
@click.argument("spec", metavar="APP")
@click.option("--embedded", is_flag=True, help="Start a throwaway broker, and log its address.")
def command(spec: str, embedded: bool) -> None:
    """Serve an app's topics until stopped.

    APP is file.py[:attribute] or module[:attribute]; the attribute defaults to `app`. The worker
    creates missing topics, logs JSON to stderr, and serves /, /metrics, /healthz and /readyz.
    SIGTERM or Ctrl-C lets calls in flight finish first.

    \b
    Example:
      REDRAFT_BROKER=localhost:9092 redraft worker examples/trips.py
    """
    settings = Settings.load()
    app = load_app(spec, settings)
    if settings.caps and not settings.redis_url and not embedded:
        raise SetupError(
            f"{settings.caps[0]} needs REDRAFT_REDIS_URL: "
            "without Redis, each restart of a worker would forget what has been spent"
        )
    has_account = any(each.allowance for plan in plans(app).values() for each in plan.reviews)
    if has_account and not settings.redis_url and not embedded:
        raise SetupError("allowance= needs REDRAFT_REDIS_URL: all workers draw on one account")
    from redraft.ops import logs

    async def serve(settings: Settings) -> None:
        stop = running.stop_signal()
        async with watched(app, settings) as (worker, address), opened(app, settings, stop):
            log.info("worker started", extra={"broker": settings.broker, "page": address})
            # Fewer, shorter GC pauses: what is loaded by now stays, and jobs hold few cycles.
            gc.freeze()
            gc.set_threshold(50_000, 10, 10)
            # After each system call, the loop may wait this long for a busy thread's GIL.
            sys.setswitchinterval(0.0005)
            await worker.run(stop)
            if worker.failure:
                await asyncio.sleep(_EXIT_DELAY_SECONDS)
                raise SetupError(worker.failure)

    logs.configure(settings)
    # A crash in native code then shows which check or step it was in.
    faulthandler.enable()
    with own_broker(app, settings) if embedded else contextlib.nullcontext(settings) as settings:
        running.run(serve(settings))


@contextlib.contextmanager
def own_broker(app: App, settings: Settings) -> Iterator[Settings]:
    """Yields the settings for an embedded broker that has the app's topics."""
    from redraft.broker.kafka.embedded import embedded_broker
    from redraft.formats import topic_names

    names = {
        topic
        for plan in plans(app).values()
        for topic in (*topic_names.of(plan.name), plan.source)
        if topic
    }
    names |= {
        f"{name}.{topic_names.STARTS}" for name, plan in plans(app).items() if plan.source_options
    }
    names |= {f"{name}.{topic_names.CHECKPOINTS}" for name in plans(app)}
    names |= {f"{name}.{topic_names.PARKED}" for name in plans(app) if settings.tenant_limits}
    names |= {f"{name}.{topic_names.BACKFILL}" for name in plans(app) if settings.archive}
    reviews = (*topic_names.REVIEWS, topic_names.CLAIMS)
    names |= {topic for name in plans(app) for topic in topic_names.of(name, reviews)}
    secure: tuple[str, ...] = (
        "security_protocol",
        "sasl_username",
        "sasl_password",
        "ssl_ca_file",
        "ssl_cert_file",
    )
    secure += ("sasl_oauth_token_url", "sasl_oauth_function")
    with embedded_broker(names, settings.partitions) as address:
        yield settings.model_copy(
            update={"broker": address, "sasl_mechanism": "PLAIN"} | dict.fromkeys(secure)
        )


@contextlib.asynccontextmanager
async def watched(app: App, settings: Settings) -> AsyncIterator[tuple["Worker", str]]:
    """A worker that is ready to run, with its metrics and logs, and the address of its page."""
    from redraft.ops.http import serving
    from redraft.ops.watch import Watch
    from redraft.ops.watchdog import exit_if_blocked
    from redraft.worker.worker import Worker

    worker = Worker(app.name, plans(app).values(), settings, KafkaBroker(settings), app._api_key)
    watch = Watch(worker)
    async with serving(watch) as address:
        worker.name += f":{urlsplit(address).port}"
        await worker.prepare(is_named=app._is_named)
        if circle := app._circle():
            log.warning(circle)
        watching = asyncio.create_task(
            together([watch.run(), exit_if_blocked(settings.stuck_seconds)])
        )

        def ended(task: asyncio.Task[list[None]]) -> None:
            if not task.cancelled():
                worker.fail(task.exception())

        watching.add_done_callback(ended)
        try:
            yield worker, address
        finally:
            watching.cancel()
