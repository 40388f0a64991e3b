"""The steps of an erasure. Each is safe to repeat, so one that was cut short can be run again.

It first notes the erasure, and waits until every worker has heard of it or has stopped calling.
After that no new copy is made, so the search finds them all.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from redraft import host
from redraft.archive import reading, removing
from redraft.archive.archive import Archive
from redraft.archive.database import Database
from redraft.archive.values import FRESH_SECONDS, Known
from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker
from redraft.broker.values import partitions_of
from redraft.correction.erasure import Erasure, origin_mark
from redraft.correction.phrases import iso_time
from redraft.correction.pieces import Parent
from redraft.engine.file_text import FileReader
from redraft.erasing.receipt import Receipt, few, remains_on
from redraft.erasing.search import Findings, Search
from redraft.erasing.wanted import Wanted
from redraft.store import WORK, Store, StoreDown
from redraft.topics import dead_letters
from redraft_validators import SetupError

# The half second lets a call that was cleared at the last moment leave its worker.
_WAIT_SECONDS = FRESH_SECONDS + 0.5
_ELSEWHERE = (
    "The model's provider, and whatever has consumed the records or was changed by a step.",
    "Files on any machine: inputs, exports, the output and journal of `run --out`, eval's cache.",
    "Logs and traces, if they were set to hold documents. Ids and keys, in logs and on topics.",
)


async def erase(
    wanted: Wanted, archive: Archive, files: FileReader, broker: Broker, *, is_broker_named: bool
) -> Receipt:
    """An inbox's document takes its pieces with it. A piece takes its parent, which holds its text.

    The parent's other pieces then stay.
    """
    agents, given = await archive.read(reading.agents), (archive, files, broker, is_broker_named)
    receipt, parents = await _erase(wanted, *given)
    kinds = sorted(set(agents.get(wanted.agent, Known()).kinds.values()))
    related = [replace(wanted, agent=each, inbox=wanted.agent) for each in kinds]
    for inbox in sorted({each.agent for each in parents}.intersection(agents)):
        related.append(Wanted(inbox, frozenset(x.id for x in parents if x.agent == inbox)))
    receipt.related = [(await _erase(each, *given))[0] for each in related]
    receipt.failures += [f"{x.agent}: {said}" for x in receipt.related for said in x.failures]
    return receipt


async def _erase(
    wanted: Wanted, archive: Archive, files: FileReader, broker: Broker, is_broker_named: bool
) -> tuple[Receipt, set[Parent]]:
    agents = await archive.read(reading.agents)
    agent, known = wanted.agent, agents.get(wanted.agent, Known())
    counts: Mapping[str, int] = {}
    ends: dict[str, list[int]] = {}
    has_topics, failures = bool(known.group) or is_broker_named, []
    if has_topics:
        try:
            # A piece is as old as its parent.
            owners = {x: agents.get(x, Known()).source for x in (agent, wanted.inbox) if x}
            inputs = [t for name, source in owners.items() for t in (f"{name}.input", source) if t]
            counts, ends = await _inputs(broker, inputs)
        except (BrokerError, SetupError) as error:
            failures.append(_without_topics(error))
    if not (agent in agents or ends or failures):
        served = reading.in_words(agents)
        raise SetupError(f"neither the archive nor a topic knows an agent {agent}: {served}")

    at = host.now()
    receipt = Receipt(agent, iso_time(at), str(wanted), failures=failures)
    await archive.do(removing.note, wanted.erasures(at, ends))
    while True:
        await asyncio.sleep(_WAIT_SECONDS)
        search = Search(wanted, at, await archive.fresh_erasures(), files)
        await archive.do(search.read_archive)
        await archive.do(removing.blank, search.found.names)
        try:
            await search.read_topics(broker, counts, agents, ends)
        except BrokerError as error:
            failures.append(_without_topics(error))
            counts = {}
        # The erasure may not cover all that was found, such as a document with a time in the
        # future. Those are erased by origin, and the search is repeated.
        if not await _note_origins(archive, agent, (found := search.found).uncovered):
            break
    receipt.archived = found.archived
    failures += [f"{x} was not searched: this login may not read it." for x in found.unreadable]

    # A look-alike is known by its origin alone. Without the topics, any document may be one.
    has_new = await _note_origins(
        archive, agent, set(found.origins) if failures else found.reviewed
    )
    known_to_all = asyncio.create_task(asyncio.sleep(_WAIT_SECONDS * has_new))
    try:
        if found.copies:
            await _on_topics(broker, counts, found, receipt)
    except BrokerError as error:
        failures.append(f"Reviews and dead letters are not all blanked: {error.kind}.")
    shared = await archive.do(removing.shared_files, found.files, found.names)
    await _in_store(files.store, found, shared | found.others_files, receipt)
    if known.has_store and not files.store:
        failures.append("The workers' document store was not searched: set REDRAFT_DOCUMENT_STORE.")
    receipt.lookalikes = await archive.do(removing.erase_lookalikes, agent, found.origins)
    if not failures:
        await archive.do(removing.erase, found.names)
    receipt.documents, receipt.ids = len(found.origins), sorted(set(found.origins.values()))
    receipt.ids_not_found = sorted(wanted.own_ids.difference(receipt.ids))
    if copies := await archive.do(removing.copies, agent, found.origins):
        receipt.not_reached.append(f"Other documents with the same text and record: {few(copies)}.")
    is_purged = await archive.do(Database.purge)
    receipt.not_reached += _out_of_reach(wanted, agents, has_topics=has_topics, is_purged=is_purged)
    await known_to_all
    return receipt, found.parents


async def _inputs(
    broker: Broker, topics: Sequence[str]
) -> tuple[dict[str, int], dict[str, list[int]]]:
    """Every topic's number of partitions, and where each partition of these ends."""
    await broker.check()
    async with broker.client(is_uncommitted=True) as client:
        counts = await client.partition_counts()
        keys = partitions_of(counts, topics)
        offsets = await client.ends(keys) if keys else {}
    ends: dict[str, list[int]] = {}
    for key in keys:
        ends.setdefault(key.topic, []).append(offsets[key])
    return counts, ends


async def _note_origins(archive: Archive, agent: str, origins: set[str]) -> bool:
    """Note an erasure for each origin. Returns whether any of them is new."""
    new = [each for each in sorted(origins) if not archive.erasures.cover_origin(agent, each)]
    await archive.do(removing.note, [Erasure((origin_mark(agent, each),)) for each in new])
    return bool(new)


async def _on_topics(
    broker: Broker, counts: Mapping[str, int], found: Findings, receipt: Receipt
) -> None:
    agent, now = receipt.agent, host.now()
    configs: dict[str, dict[str, str]] = {}
    try:
        async with broker.client() as client:
            configs = await client.configs(list(found.copies))
        async with broker.producer() as producer:
            # A case is blanked only once its decision is sent, or it would wait for ever.
            for decision in found.withdrawals.values():
                await producer.send(decision)
                receipt.waiting_reviews += 1
            for (kind, _), blank in found.blanks.items():
                await producer.send(blank)
                receipt.decided_reviews += kind == "reviewed"
            # So that a replay without the archive leaves them alone too.
            for letter in found.letters.values() if f"{agent}.replayed" in counts else ():
                await dead_letters.set_aside(producer, agent, letter, erased=True)
        receipt.dead_letters = len(found.letters)
    except BrokerError:
        configs = {}  # No time can be promised for a review that is not blanked.
        raise
    finally:
        receipt.topics = [
            remains_on(agent, topic, each.count, each.newest_at, now, configs.get(topic, {}))
            for topic, each in found.copies.items()
        ]


async def _in_store(
    store: Store | None, found: Findings, shared: set[str], receipt: Receipt
) -> None:
    left = sorted(found.files - shared)
    receipt.not_reached += [
        f"{name} in the document store, which another document has too."
        for name in sorted(found.files & shared)
    ]
    if not store:
        return
    try:
        for name in sorted(found.names):
            left += await store.names_under(f"{WORK}/{name}")
        while left:
            receipt.store_files += await store.delete(left[0])
            del left[0]
        for name in sorted(found.names):
            await store.delete_under(f"{WORK}/{name}")
    except StoreDown as error:
        receipt.failures.append(
            f"Delete {', '.join(left) or f'what is left in {WORK}'}, as {error}."
        )
    receipt.not_reached.append("Old versions and backups of the document store's files.")


def _without_topics(error: Exception) -> str:
    return f"The topics were not searched, and reviews there are not blanked: {error}."


def _out_of_reach(
    wanted: Wanted, agents: Mapping[str, Known], *, has_topics: bool, is_purged: bool
) -> list[str]:
    agent = wanted.agent
    lines = [
        f"The agent {name}, which reads {each.source}: erase them there too."
        for name, each in agents.items()
        if (each.source or "").rpartition(".")[0] == agent
    ]
    lines += [
        f"A file that the inbox {name} has not sorted yet: erase there too, by its key or header."
        for name, each in agents.items()
        if agent in each.kinds.values() and not wanted.inbox
    ]
    if not has_topics:
        lines.append("Any topic. No worker has used this archive, and REDRAFT_BROKER is not set.")
    elif not agents.get(agent, Known()).group:
        lines.append("The agent's source, if it has one. No worker has used this archive yet.")
    files = "" if is_purged else ", and its files until it has vacuumed them and rotated its log"
    return [*lines, f"The database's backups{files}.", *_ELSEWHERE]
