"""Ranks failures by field and rule, from what the topics hold."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import pydantic

from redraft.broker.values import Message
from redraft.correction.feedback import clip, describe
from redraft.correction.job import Attempt
from redraft.formats import messages
from redraft.topics import dead_letters

# A step, a field and a rule.
Key = tuple[str, str, str]

_BROKEN = pydantic.TypeAdapter(list[tuple[str, str, str | None]])


@dataclass(slots=True)
class Pattern:
    step: str
    field: str
    rule: str
    example_id: str
    example: str
    # Documents that broke the rule, and how many of those were mended, or ended still wrong.
    documents: int = 0
    mended: int = 0
    gave_up: int = 0
    # Tokens of the corrections. Each is split evenly among the rules in its feedback.
    tokens: int = 0


@dataclass(slots=True)
class _Try:
    step: str
    broken: frozenset[Key]
    tokens: int
    # An answer that did not parse was never checked against the other rules.
    was_read: bool = True


@dataclass(slots=True)
class _Story:
    tries: list[_Try]
    tokens: int
    has_ended: bool = False


class Patterns:
    """Feed it `.retry`, `.backoff` and `.dead-letter` first, then `.validated` and `.fallback`."""

    def __init__(self) -> None:
        self._stories: dict[str, _Story] = {}
        self._patterns: dict[Key, Pattern] = {}

    def add(self, kind: str, message: Message) -> None:
        origin = message.origin
        tokens = message.count("redraft-tokens")
        story = self._stories.get(origin)
        if kind in ("retry", "backoff"):
            job = messages.read_hop(message).job
            if not story or len(job.history) > len(story.tries):
                self._add_history(origin, job.id, job.history, tokens, has_ended=False)
        elif message.header(messages.REASON) == "erased":
            return
        elif kind == "dead-letter":
            letter = dead_letters.read(message)
            history = letter.history or []
            if not history and story:
                story.has_ended = True
                return
            if not any(entry.violations or entry.error for entry in history):
                history = [*history, Attempt(step=letter.step or "", error=letter.reason)]
            self._add_history(origin, letter.id, history, tokens, has_ended=True)
        elif not (story and story.has_ended) and (story or kind == "fallback"):
            self._add_ending(origin, story or _Story([], 0), message, tokens)

    def ranked(self) -> list[Pattern]:
        for pattern in self._patterns.values():
            pattern.documents = pattern.mended = pattern.gave_up = pattern.tokens = 0
        for story in self._stories.values():
            for step in {each.step for each in story.tries}:
                self._count([each for each in story.tries if each.step == step], story.has_ended)
        found = (pattern for pattern in self._patterns.values() if pattern.documents)
        return sorted(found, key=lambda p: (-p.documents, -p.tokens, p.step, p.field, p.rule))

    def _count(self, tries: list[_Try], has_ended: bool) -> None:
        for before, after in itertools.pairwise(tries):
            for key in before.broken:
                self._patterns[key].tokens += after.tokens // len(before.broken)
        last = tries[-1]
        for key in frozenset().union(*(each.broken for each in tries)):
            pattern = self._patterns[key]
            pattern.documents += 1
            if key not in last.broken and last.was_read:
                pattern.mended += 1
            elif has_ended:
                pattern.gave_up += 1

    def _add_history(
        self, origin: str, id: str, history: list[Attempt], tokens: int, *, has_ended: bool
    ) -> None:
        tries = [
            _Try(
                entry.step,
                frozenset(self._keys(id, entry)),
                entry.tokens,
                was_read=not entry.error and all(each.field for each in entry.violations),
            )
            for entry in history
        ]
        if any(each.broken for each in tries):
            self._stories[origin] = _Story(tries, tokens, has_ended)

    def _add_ending(self, origin: str, story: _Story, message: Message, tokens: int) -> None:
        """A final message has no history, so the last try of each step is rebuilt from headers."""
        id = message.id
        try:
            broken = _BROKEN.validate_json(message.header("redraft-broken") or "[]")
        except pydantic.ValidationError:
            broken = []
        keys = {self._key(id, step, field, rule or "", "") for step, field, rule in broken}
        failed_step = message.header("redraft-step")
        if failed_step and not any(key[0] == failed_step for key in keys):
            keys.add(self._key(id, failed_step, "", message.header(messages.REASON) or "", ""))
        open_steps = {each.step: bool(each.broken) for each in story.tries}
        steps = {step for step, is_open in open_steps.items() if is_open} | {key[0] for key in keys}
        for step in steps:
            left = frozenset(key for key in keys if key[0] == step)
            cost = max(tokens - story.tokens, 0) // len(steps)
            story.tries.append(_Try(step, left, cost, all(field for _, field, _ in left)))
        story.has_ended = True
        self._stories[origin] = story

    def _keys(self, id: str, entry: Attempt) -> Iterator[Key]:
        for each in entry.violations:
            yield self._key(id, entry.step, each.field, each.rule or "", describe(each))
        if entry.error:
            line = entry.error.partition("\n")[0]
            yield self._key(id, entry.step, "", line.partition(":")[0].rpartition(".")[2], line)

    def _key(self, id: str, step: str, field: str, rule: str, example: str) -> Key:
        key = (step, re.sub(r"\[\d+\]", "[]", field), rule)
        if key not in self._patterns or not self._patterns[key].example:
            self._patterns[key] = Pattern(*key, id, clip(example, 300))
        return key
