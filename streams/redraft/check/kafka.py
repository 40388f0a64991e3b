"""Kafka's login, its rights, and the topics' settings. Nothing is created or written."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from redraft.broker.errors import BrokerError
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.kafka.inspection import Inspection, inspect
from redraft.check.finding import Finding
from redraft.correction.plan import Plan
from redraft.formats import topic_names
from redraft.formats.topic_names import BACKFILL, CHECKPOINTS, PARKED, REVIEWS, STARTS, WORK
from redraft.model.endpoint import FLEX_SECONDS
from redraft.settings import Settings
from redraft.worker.worker import drain_seconds, needed_kinds

# A shorter retention would not outlast a night's outage.
_LEAST_HOURS = 24
_KEPT_FOR_EVER = ("dead-letter", PARKED, BACKFILL, STARTS, *REVIEWS)
_MOST_NAMED_TOPICS = 3


async def kafka_findings(plans: Sequence[Plan], settings: Settings, group: str) -> list[Finding]:
    await KafkaBroker(settings).check()
    # By topic, its kind. A source has none.
    kinds: dict[str, str] = {}
    for plan in plans:
        own = [*needed_kinds(settings, plan), CHECKPOINTS]
        own += [STARTS] * bool(plan.source_options and plan.source_options.start != "earliest")
        kinds |= dict(zip(topic_names.of(plan.name, own), own, strict=True))
    sources = {plan.source: "" for plan in plans if plan.source and plan.source not in kinds}
    look = functools.partial(inspect, settings, [*kinds, *sources], group, created=list(kinds))
    try:
        found = await look()
    except BrokerError:
        # The broker has just answered, so try again: on a busy machine a connection can time out.
        found = await look()
    findings = [Finding("Kafka", "ok", f"{settings.broker} answers, and takes the login")]
    rights = list(_rights(found, kinds | sources, group))
    findings += rights or [Finding("Kafka's rights", "ok", _rights_in_words(found))]
    retention = list(_retention(found, kinds | sources, has_archive=bool(settings.archive)))
    findings += retention or [Finding("Kafka's retention", "ok", _retention_in_words(found))]
    has_flex = any(task.is_flex for plan in plans for task, _ in plan.models())
    if has_flex and drain_seconds(settings, plans) < FLEX_SECONDS:
        said = f"a stop would repeat flex calls: set REDRAFT_DRAIN_SECONDS={FLEX_SECONDS + 20}"
        findings.append(Finding("deploys", "warning", said))
    return findings


def _rights(found: Inspection, kinds: Mapping[str, str], group: str) -> Iterator[Finding]:
    name = "Kafka's rights"
    if absent := [each for each in found.missing if not kinds[each]]:
        yield Finding(
            "Kafka", "failed", f"there is no topic {_few(absent)}: check the source's name"
        )
    # A worker does without its checkpoints.
    if refused := {k: v for k, v in found.uncreatable.items() if kinds[k] != CHECKPOINTS}:
        said = f"{_few(list(refused))} cannot be created ({next(iter(refused.values()))})"
        yield Finding(name, "failed", f"{said}: allow Create, or have an administrator make them")
    for right in ("Read", "Write", "Delete"):
        lacking = [
            topic
            for topic, has in found.rights.items()
            if right in _needed(kinds[topic]) and right not in has
        ]
        if lacking:
            is_needed = any(_is_vital(kinds[each], right) for each in lacking)
            said = f"this login may not {right.lower()} {_few(lacking)}: allow {right}"
            yield Finding(name, "failed" if is_needed else "warning", said)
    if not found.may_join:
        yield Finding(
            name, "failed", f"this login may not join the group {group}: allow Read on it"
        )


def _needed(kind: str) -> tuple[str, ...]:
    if kind in ("", "input", "replayed"):
        return ("Read",) * (kind != "replayed")
    if kind == BACKFILL:
        return "Read", "Delete"
    return ("Read", "Write", "Delete") if kind == PARKED else ("Read", "Write")


def _is_vital(kind: str, right: str) -> bool:
    """Without a right that is not vital, a worker repeats more after a crash, or deletes less."""
    is_only_looked_at = kind in topic_names.ENDS and right == "Read"
    return not (is_only_looked_at or kind == CHECKPOINTS or right == "Delete")


def _retention(
    found: Inspection, kinds: Mapping[str, str], *, has_archive: bool
) -> Iterator[Finding]:
    name = "Kafka's retention"
    for topic, configs in found.configs.items():
        kind, policy = kinds[topic], configs.get("cleanup.policy", "delete")
        hours = int(configs.get("retention.ms", -1)) / 3_600_000
        expires = "delete" in policy and hours >= 0
        if kind in (*WORK, PARKED) and "compact" in policy:
            said = f"{topic} is compacted, which drops documents: set cleanup.policy=delete"
            yield Finding(name, "failed", said)
        elif kind == "dead-letter" and has_archive:
            continue  # They can be listed and replayed from there.
        elif expires and kind in _KEPT_FOR_EVER:
            said = f"{topic} deletes after {hours:g} h what must be kept: set retention.ms=-1"
            yield Finding(name, "warning" if kind == "dead-letter" else "failed", said)
        elif expires and kind in ("", *WORK) and hours < _LEAST_HOURS:
            said = f"{topic} deletes even unfinished messages after {hours:.3g} h"
            said += ": raise retention.ms above your longest backlog"
            yield Finding(name, "failed" if hours <= 1 else "warning", said)


def _rights_in_words(found: Inspection) -> str:
    created = f"; a worker will create {len(found.missing)} topics" * bool(found.missing)
    return f"nothing that a worker needs is refused{created}"


def _retention_in_words(found: Inspection) -> str:
    count = len(found.configs)
    return f"sound on the {count} topics that show it" if count else "no topic shows it yet"


def _few(topics: Sequence[str]) -> str:
    more = len(topics) - _MOST_NAMED_TOPICS
    return ", ".join(topics[:_MOST_NAMED_TOPICS]) + f" and {more} more" * (more > 0)
