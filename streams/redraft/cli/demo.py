"""`redraft demo`"""

import asyncio
import contextlib
import importlib.util
import socket
import webbrowser
from collections.abc import AsyncIterator

import click
from pydantic import SecretStr

from redraft.app import App, plans
from redraft.cli import running
from redraft.cli.terminal import say
from redraft.cli.tour import Tour
from redraft.cli.worker import own_broker, watched
from redraft.local.server import SLOTS, local_model
from redraft.readers import kinds
from redraft.screen.http import serving
from redraft.settings import Settings
from redraft_validators import SetupError

_EXAMPLES = ("onboarding", "trips")
_PDF_EXAMPLE = "invoices"
_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@click.command("demo")
@click.option(
    "--model",
    metavar="NAME",
    help=f"Run this model locally: a GGUF file, or a hub name. [default: {_MODEL}]",
)
@click.option("--stay", is_flag=True, help="Keep the worker and its page up until Ctrl-C.")
@click.option(
    "--review", is_flag=True, help="Open the review screen, and be the reviewer yourself."
)
def command(model: str | None, stay: bool, review: bool) -> None:
    """Send example documents through Kafka topics and a real model.

    It starts a throwaway broker and a worker, shows each document's attempts, feedback and end,
    and exits. It uses OPENAI_BASE_URL, OPENAI_API_KEY and REDRAFT_MODEL where the last is set, and
    else downloads a small model (0.7 GB) and runs it on the CPU.
    """
    settings = Settings.load()
    names = [*_EXAMPLES, _PDF_EXAMPLE] if kinds.has("files") else _EXAMPLES
    if _PDF_EXAMPLE not in names:
        say("The PDFs are left out: pip install 'redraft[files]' to see them.")
    modules = [importlib.import_module(f"redraft_examples.{name}") for name in names]
    agents = importlib.import_module("redraft_examples.receipts")
    receipts = agents.learning if importlib.util.find_spec("numpy") else agents.reviewed
    if not receipts.learn:
        say("The reader that learns is left out: pip install 'redraft[learn]' to see it.")
    app = App(*(module.app.agents[0] for module in modules), receipts, name="demo")
    # The demo must not join a real group, or draw on a real fleet's budget.
    changes: dict[str, object] = {"partitions": 2}
    changes |= dict.fromkeys(("group", "redis_url", "document_store", "archive"))
    if _is_taken(settings.http_host, settings.http_port):
        changes["http_port"] = 0
    with contextlib.ExitStack() as stack:
        if model or not settings.model:
            if not model and "base_url" in settings.model_fields_set:
                raise SetupError(
                    "OPENAI_BASE_URL is set, so set REDRAFT_MODEL too, or give --model"
                )
            model = model or _MODEL
            say(f"Starting {model} on this machine. The first run downloads it.")
            changes |= {
                "api": "openai",
                "base_url": stack.enter_context(local_model(model)),
                "api_key": SecretStr("none"),
                "model": model,
                "failover": (),
                "max_in_flight": SLOTS,
                "model_timeout_seconds": 600,
            }
        settings = stack.enter_context(own_broker(app, settings.model_copy(update=changes)))
        running.run(_demo(app, settings, stay=stay, has_reviewer=review))


async def _demo(app: App, settings: Settings, *, stay: bool, has_reviewer: bool) -> None:
    stop = running.stop_signal()
    *plain, reviewed = plans(app).values()
    screen = _screen(app, settings) if has_reviewer else contextlib.nullcontext()
    async with watched(app, settings) as (worker, address), screen as screen_address:
        say(f"Model: {settings.model}. Broker: {settings.broker}. Live page: {address}\n")
        tour = Tour(worker)

        async def show() -> None:
            await tour.show_corrections([plan.name for plan in plain])
            if screen_address:
                say(f"The review screen is at {screen_address}\n")
                await asyncio.to_thread(webbrowser.open, screen_address)
            await tour.show_review(reviewed, has_reviewer=has_reviewer)
            say(tour.tally.summary)
            if stay:
                say(f"The page stays up at {address} until Ctrl-C.")
                await stop.wait()

        working, showing = asyncio.create_task(worker.run(stop)), asyncio.create_task(show())
        await asyncio.wait([working, showing], return_when="FIRST_COMPLETED")
        if showing.done():
            showing.result()
        showing.cancel()
        stop.set()
        await working
        if worker.failure:
            raise SetupError(worker.failure)


@contextlib.asynccontextmanager
async def _screen(app: App, settings: Settings) -> AsyncIterator[str]:
    own = settings.model_copy(update={"http_host": "127.0.0.1"})
    async with serving(own, [plans(app)["receipts"]], 0, lambda: "you") as address:
        yield address


def _is_taken(host: str, port: int) -> bool:
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return True
    return False
