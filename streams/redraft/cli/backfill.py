"""`redraft backfill`"""

import contextlib
import math
from typing import TYPE_CHECKING, Any

import click

from redraft.archive import opening
from redraft.archive.values import Backfill
from redraft.cli import options, running
from redraft.cli.estimate import costs_in_words
from redraft.cli.loading import choose, load_app
from redraft.cli.tally import Tally
from redraft.cli.terminal import say, say_json
from redraft.correction.backfill import keys_for
from redraft.correction.money import NANO, in_words
from redraft.correction.phrases import plural
from redraft.correction.plan import Plan
from redraft.datasets import sending
from redraft.datasets.documents import RowFormat, documents
from redraft.model.prices import price_of
from redraft.settings import Settings
from redraft.store import store_for
from redraft_validators import SetupError

if TYPE_CHECKING:
    from redraft.archive.archive import Archive

# The cap is stored in nanodollars, and must fit the archive's column.
_MOST_DOLLARS = 10**9


@click.command("backfill", epilog=options.FILES_HELP)
@click.argument("spec", metavar="APP")
@options.optional_files
@options.agent
@options.moment("--since", "Only documents from then on: an age (2h, 7d) or a time (UTC).")
@click.option("--fields", metavar="A,B", help="Ask only for these fields, and keep the others.")
@click.option("--flex", is_flag=True, help="Ask for the provider's flex tier: slow, at half price.")
@click.option(
    "--max-dollars",
    type=click.FloatRange(0, _MOST_DOLLARS),
    metavar="N",
    help="The most that it may spend, over all its runs. 0 stops it.",
)
@click.option("--run-steps", is_flag=True, help="Let a workflow's steps run again.")
@click.option("--dry-run", is_flag=True, help="Give the count and the cost, and queue nothing.")
@options.as_json
def command(
    spec: str,
    files: list[str],
    text_field: str,
    id_field: str,
    whole_row: bool,
    agent: str | None,
    since: float | None,
    fields: str | None,
    flex: bool,
    max_dollars: float | None,
    run_steps: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Run archived documents again under today's app, behind live ones.

    It queues those whose record an older prompt gave, or else the FILEs, and returns. Deploy the
    app first. It can be stopped and run again. It needs REDRAFT_ARCHIVE.

    \b
    Examples:
      redraft backfill app.py --fields vat --flex --dry-run
      redraft backfill app.py --fields vat --flex --max-dollars 500
    """
    if files and since is not None:
        raise click.UsageError("--since chooses among archived documents, so it takes no FILE")
    if max_dollars is not None and math.isnan(max_dollars):
        raise click.UsageError("--max-dollars must be a number")
    settings = Settings.load()
    archive = opening.required(settings, "backfill", must_exist=not files)
    plan = choose(load_app(spec, settings), agent)
    if plan.kinds:
        raise SetupError(f"{plan.name} would send every piece again: backfill one of its kinds")
    if not (plan.is_lone or run_steps or dry_run):
        steps = f" ({', '.join(plan.effects)})" if plan.effects else ""
        raise SetupError(
            f"{plan.name} is a workflow, whose steps{steps} would run again: add --run-steps"
        )
    names = [each.strip() for each in (fields or "").split(",") if each.strip()]
    if fields is not None and not names:
        raise click.UsageError("--fields names no field")
    _require_can_pay(plan, settings, is_flex=flex, has_cap=bool(max_dollars))
    from redraft.backfilling.queueing import name_of

    keys = keys_for(plan, names) if names else ()
    asked = Backfill(
        name=name_of(plan, keys, files),
        agent=plan.name,
        prompts=plan.prompts,
        fields=keys,
        is_flex=flex,
        cap=None if max_dollars is None else int(max_dollars * NANO),
        since=max(since or 0, 0),
    )
    layout, tally = RowFormat(text_field, id_field, whole_row, has_load=bool(plan.load)), Tally()
    with tally.showing():
        found = running.run(_run(archive, plan, asked, settings, files, layout, tally, dry_run))
    say_json(found) if as_json else _show(found, plan)
    raise SystemExit(1 if tally.bad_rows else 0)


def _require_can_pay(plan: Plan, settings: Settings, *, is_flex: bool, has_cap: bool) -> None:
    from redraft.model.provider import price_advice

    if is_flex and settings.api != "openai":
        raise SetupError("--flex needs a provider with a flex tier, and Anthropic's API has none")
    for _, model in plan.models() if has_cap else ():
        for server, name in zip(settings.servers, settings.models_for(model), strict=True):
            if not price_of(settings, server.base_url, name):
                said = f"--max-dollars needs the price of {name}, here and in the workers"
                raise SetupError(f"{said}: {price_advice(name)}")


async def _run(
    archive: "Archive",
    plan: Plan,
    asked: Backfill,
    settings: Settings,
    files: list[str],
    layout: RowFormat,
    tally: Tally,
    is_dry: bool,
) -> dict[str, Any]:
    from redraft.archive import reading
    from redraft.backfilling import costing, queueing
    from redraft.backfilling.choosing import Choosing
    from redraft.broker.kafka.broker import KafkaBroker

    agents, broker = await archive.read(reading.agents), KafkaBroker(settings)
    if not (files or plan.name in agents):
        raise SetupError(reading.no_agent(plan.name, agents))
    own = asked if is_dry else await queueing.begin(archive, broker, asked, settings.group)
    choosing = Choosing(archive, plan, own)
    source = documents(files, layout, sending.max_bytes(settings), tally.note)
    pages = choosing.of_files(source, tally.refuse) if files else choosing.of_archive()
    found: dict[str, Any] = {"backfill": own.name, "documents": 0}
    if is_dry:
        found["documents"], costs = await costing.cost_of(choosing, pages, settings)
        found |= {"sampled": min(found["documents"], costing.SAMPLE), **(costs or {})}
    else:
        is_spent = own.cap is not None and own.spent >= own.cap
        found |= {"is_resumed": own.queued_to > 0, "is_spent": is_spent}
        found["spent_dollars"] = own.spent / NANO
        found["max_dollars"] = None if own.cap is None else own.cap / NANO
        if not (plan.name in agents and agents[plan.name].group):
            tally.note(
                f"No worker of {plan.name} has used this archive yet: give them REDRAFT_ARCHIVE."
            )
        sent = queueing.send(
            archive, broker, own, pages, settings, store_for(settings), tally.refuse
        )
        async with contextlib.aclosing(sent):
            while not is_spent and (count := await anext(sent, None)) is not None:
                found["documents"] = count
                tally.step(f"{count:,} queued")
    return found | {"left_alone": dict(choosing.left.most_common())}


def _show(found: dict[str, Any], plan: Plan) -> None:
    count, name = plural(found["documents"], "document"), plan.name
    if "sampled" in found:
        say(f"Would queue {count} of {name}.")
        if "typical" not in found:
            say("The cost is not known, since load= would have to read the files.")
        for line in costs_in_words(found) if "typical" in found and found["documents"] else ():
            say(line)
        if found["sampled"] < found["documents"]:
            say(f"The cost is scaled up from a sample of {found['sampled']:,}.")
    elif found["is_spent"]:
        say(f"The backfill is stopped. It has spent {in_words(found['spent_dollars'])}.")
    else:
        more = ", after those that still wait from the last run" * found["is_resumed"]
        say(f"Queued {count} on {name}.backfill{more}. `redraft status {name}` shows the progress.")
        if found["spent_dollars"]:
            cap = "It has no cap now." * (found["max_dollars"] is None)
            say(f"Its earlier runs have spent {in_words(found['spent_dollars'])}. {cap}".rstrip())
    for reason, left in found["left_alone"].items():
        say(f"Left alone: {left:,} {reason}.")
    if found["documents"] and any(each.max_error is not None for each in plan.reviews):
        say("The agent has review=, so some of these will wait for a person, as live ones do.")
