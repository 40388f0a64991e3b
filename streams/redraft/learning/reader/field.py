"""What is learnt of one field."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from redraft.correction.learn import LEFT_OUT, Slot
from redraft.correction.opinion import Suggestion
from redraft.learning.reader.candidates import Candidates, Value
from redraft.learning.reader.features import column
from redraft.learning.reader.neighbours import INITIAL_WEIGHTS, Found, Neighbour, hints
from redraft.learning.reader.ranker import Options, Ranker, softmax
from redraft.learning.reader.search import Search
from redraft.learning.reader.texts import Extent
from redraft_validators.grounding.evidence import Evidence
from redraft_validators.labels import json_number, loosely
from redraft_validators.once import lazy

# A text may start at this many tokens. Its greatest length grows with the lessons, to a limit.
_STARTS = 12
_FIRST_EXTENT = Extent(16, 1)
_MOST_TOKENS = 64
# After each lesson, this many recent ones are replayed, each with only its closest rivals.
_REPLAYS = 10
_REPLAY_BUFFER = 200
_RIVALS = 24
_CHOICES = 8


class Field:
    """Its options are the document's candidates, then "no value", and then "not found"."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self._ranker = Ranker()
        for name, weight in INITIAL_WEIGHTS.items():
            self._ranker.weights[column(name)] = weight
        self._past: deque[tuple[Options, list[int], int]] = deque(maxlen=_REPLAY_BUFFER)
        self._random = random.Random(0)
        self._extent = _FIRST_EXTENT
        # By tenant: how often each text was the value, and how a person spelt what was written.
        self._seen: defaultdict[bytes | None, Counter[str]] = defaultdict(Counter)
        self._spellings: dict[tuple[bytes | None, str], str] = {}
        # The tenants that have given it a value, and whether the last empty label omitted the key.
        self._has_value: set[bytes | None] = set()
        self._is_left_out = False

    @lazy
    def _starts(self) -> Ranker:
        return Ranker()

    def read(self, search: Search, neighbours: Sequence[Neighbour]) -> list[Suggestion]:
        """The likeliest first."""
        if not self._has_value & {None, search.tenant}:
            return []
        found = self._candidates(search)
        each = softmax(self._ranker.scores(self._options(found, neighbours, search.salt)))
        count, text = len(found.values), search.page.text
        fits = self._ranker.weigh(search.columns_before, search.salt).sum(0)
        choices = []
        for number in np.argsort(-each[: count + self.slot.may_lack], kind="stable")[:_CHOICES]:
            if number == count:
                choices.append(Suggestion(None, float(each[number]), "", self._is_left_out))
                continue
            start, end = found.place_of(number, fits)
            value = self._as_json(found.values[number], text[start:end], search.tenant)
            choices.append(Suggestion(value, float(each[number]), search.page.quote(start, end)))
        return choices

    def learn(self, search: Search, neighbours: Sequence[Neighbour], label: Any) -> Found | None:
        """None if the `label` teaches nothing."""
        try:
            value = self._as_value(label)
        except (ValueError, ArithmeticError):
            return None
        if value is not None:
            self._has_value.add(search.tenant)
        elif self._has_value & {None, search.tenant}:
            self._is_left_out = label is LEFT_OUT
        else:
            return None  # The field may have been added to the schema after this lesson.
        found = self._candidates(search)
        options, unfound = self._options(found, neighbours, search.salt), len(found.values) + 1
        number = unfound - 1 if value is None else found.numbers.get(value, unfound)
        rivals = np.argsort(-self._ranker.scores(options), kind="stable")[:_RIVALS]
        kept = list(dict.fromkeys([number, unfound, *rivals.tolist()]))
        self._past.append((options.only(np.array(kept)), [0], kept.index(unfound)))
        self._ranker.learn(options, [number], unfound)
        for each in self._random.choices(self._past, k=_REPLAYS):
            self._ranker.learn(*each)
        if isinstance(value, str) and (places := search.texts.find(value)):
            self._seen[search.tenant][value] += 1
            page = search.page
            for first, extent in places:
                written = page.text[page.starts[first] : page.ends[first + extent.tokens - 1]]
                self._spellings[search.tenant, " ".join(written.split())] = label
            self._starts.learn(search.starts, [first for first, _ in places])
            own, most = min(extent for _, extent in places), self._extent
            tokens = min(max(most.tokens, own.tokens + 4), _MOST_TOKENS)
            self._extent = Extent(tokens, max(most.breaks, own.breaks))
        return Found(value, found.rules, found.rules[found.ruled == number])

    def _candidates(self, search: Search) -> Candidates:
        if self.slot.kind != "text":
            return search.dates if self.slot.kind == "date" else search.numbers
        likely = np.argsort(-self._starts.scores(search.starts), kind="stable")[:_STARTS]
        seen = {**self._seen[None], **self._seen.get(search.tenant, {})}
        return search.texts.candidates(likely, seen, self._extent)

    def _options(self, found: Candidates, neighbours: Sequence[Neighbour], salt: int) -> Options:
        count, signs = len(found.values), hints(found, neighbours, self.slot.path)
        amounts = np.array(list(signs.values()))
        which, rows = np.nonzero(amounts)
        named = np.array([column(each) for each in ("no value", "not found", *signs)])
        return Options(
            count + 2,
            np.concatenate([found.rows, [count, count + 1], rows]),
            np.concatenate([found.columns, named[:2], named[2:][which]]),
            np.concatenate([np.ones(len(found.rows) + 2), amounts[which, rows]]),
            salt,
        )

    def _as_value(self, label: Any) -> Value | None:
        if label is None or label is LEFT_OUT:
            return None
        if self.slot.kind == "text":
            return loosely(label) or None
        if self.slot.kind == "number":
            return Decimal(str(label))
        [day] = Evidence(label).dates()
        return day

    def _as_json(self, value: Value, written: str, tenant: bytes | None) -> Any:
        if isinstance(value, Decimal):
            return json_number(value, self.slot.shape)
        if isinstance(value, date):
            return value.isoformat()
        text = " ".join(written.split())
        return self._spellings.get((tenant, text)) or self._spellings.get((None, text), text)
