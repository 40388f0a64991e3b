"""One document, searched for values by their type. Each index is built when first needed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import Any

from redraft_validators.grounding.dates import Dates
from redraft_validators.grounding.fold import fold, folded
from redraft_validators.grounding.locales import Conventions, conventions
from redraft_validators.grounding.markup import plain_views, without_entities
from redraft_validators.grounding.numbers import Numbers
from redraft_validators.grounding.text import Words
from redraft_validators.grounding.times import Times
from redraft_validators.grounding.view import Span, View
from redraft_validators.grounding.wrapped import Wrapped
from redraft_validators.once import lazy

_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}\S*)?")
_ISO_TIME = re.compile(r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}\S*)?")
_AMOUNT = re.compile(r"-?[0-9]{1,50}\.[0-9]{1,50}")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_REMEDY = "If the document does not give it, use null where allowed, or escalate"

Typed = Decimal | date | time | str


class _Index:
    """One plain reading of the document. Its spans are in the folded text."""

    def __init__(self, plain: View, conventions: Conventions) -> None:
        self.plain = plain
        self.view = folded(View(plain.text))
        self._conventions = conventions

    def original(self, span: Span) -> Span:
        return self.plain.original(self.view.original(span))

    @lazy
    def words(self) -> Words:
        return Words(self.view.text)

    @lazy
    def wrapped(self) -> Wrapped:
        return Wrapped(self.view.text, self.words)

    @lazy
    def numbers(self) -> Numbers:
        return Numbers(self.view.text, self._conventions)

    @lazy
    def dates(self) -> Dates:
        return Dates(self.view.text, self._conventions)

    @lazy
    def times(self) -> Times:
        return Times(self.view.text)


class Evidence:
    def __init__(self, document: str, locale: str | None = None, *, exact: bool = False) -> None:
        self._document = document
        self._exact = exact
        self._unread = (_Index(view, conventions(locale)) for view in plain_views(document))
        self._read = [next(self._unread)]

    def holds(self, value: Any) -> bool:
        value = _bare(value)
        return isinstance(value, bool) or any(self.places(value))

    def places(self, value: Any) -> Iterator[Span]:
        """Where `value` stands in the document. A boolean stands nowhere."""
        value = _bare(value)
        if isinstance(value, bool):
            return
        seen = set()
        for index in self._indexes():
            for span in self._find(index, value):
                place = self._literally(index, value, span) if self._exact else index.original(span)
                if place and place not in seen:
                    seen.add(place)
                    yield place
        if not (seen or self._exact) and isinstance(value, str) and "\t" in self._document:
            yield from map(self._read[0].original, self._read[0].wrapped.find(value))

    def numbers(self) -> list[Decimal]:
        """Every reading of each number in the document."""
        return self._read[0].numbers.all()

    def dates(self) -> list[date]:
        return self._read[0].dates.all()

    def number_places(self) -> list[tuple[Decimal, Span]]:
        """Every reading of each number, at each of its places."""
        index = self._read[0]
        return [(value, index.original(span)) for value, span in index.numbers.places()]

    def date_places(self) -> list[tuple[date, Span]]:
        index = self._read[0]
        return [(value, index.original(span)) for value, span in index.dates.places()]

    def taken_by(self, values: Iterable[Any]) -> list[Span]:
        """The places of each value that the document has no more often than `values` does."""
        counts = Counter(map(_bare, values)).items()
        found = ((list(islice(self.places(value), count + 1)), count) for value, count in counts)
        return [span for spans, count in found if len(spans) <= count for span in spans]

    def feedback(self, value: Any, taken: Sequence[Span] = ()) -> str:
        """Why `value` fails. The nearest values are quoted as written: our reading may be wrong.

        Those that are `taken` by other fields are not offered.
        """
        value, index = _bare(value), self._read[0]
        if self._exact:
            for span in self._find(index, value):
                written = self._written(index, span)
                return f'must be copied character for character. The document has "{written}"'
        match typed := _typed(value):
            case Decimal():
                kind, near = "numbers", index.numbers.nearest(typed)
            case datetime() if index.dates.find(typed.date()):
                kind, near = "times", index.times.nearest(typed.time())
            case date():
                day = typed.date() if isinstance(typed, datetime) else typed
                kind, near = "dates", index.dates.nearest(day)
            case time():
                kind, near = "times", index.times.nearest(typed)
            case _ if not typed.strip():
                return f"is empty; copy it from the document. {_REMEDY}"
            case _:
                kind, near = "text", index.words.nearest(typed)
        free = (span for span in near if not _is_within(index.original(span), taken))
        quotes = list(dict.fromkeys(self._written(index, span) for span in free))
        if not quotes:
            return f"is not in the document. {_REMEDY}"
        quotes = [f'"{quote}"' for quote in quotes[:3]] if kind == "text" else quotes[:5]
        return f"is not in the document. {_REMEDY}. The nearest {kind} there: {'; '.join(quotes)}"

    def _indexes(self) -> Iterator[_Index]:
        yield from self._read
        for index in self._unread:
            self._read.append(index)
            yield index

    def _find(self, index: _Index, value: Any) -> Iterator[Span]:
        match typed := _typed(value):
            case Decimal() if isinstance(value, str):
                yield from self._amounts(index, value)
                return
            case Decimal():
                yield from (written.span for written in index.numbers.find(typed))
            case datetime():
                # Midnight is how a date with no time of day is written.
                if typed.time() == time() or index.times.find(typed.time()):
                    yield from index.dates.find(typed.date())
            case date():
                yield from index.dates.find(typed)
            case time():
                yield from index.times.find(typed)
        if isinstance(value, str):
            yield from index.words.find(without_entities(View(value)).text)
            if isinstance(typed, datetime):
                yield from index.words.find(value.replace("T", " "))

    def _amounts(self, index: _Index, text: str) -> Iterator[Span]:
        """Text such as "1.10" may be a version, so its zeros count unless it is money."""
        digits = re.sub(r"\D", "", text).lstrip("0")
        for written in index.numbers.find(Decimal(text)):
            there = fold(self._written(index, written.span))
            is_scaled = there[-1:].isalpha() or there.endswith("%")
            if written.is_money or is_scaled or re.sub(r"\D", "", there).lstrip("0") == digits:
                yield written.span
        # The locale may read "1.280" otherwise, but a copy of it is still a copy.
        for written in index.numbers.find(Decimal(text.replace(".", ""))):
            if self._written(index, written.span) == text:
                yield written.span

    def _literally(self, index: _Index, value: Any, span: Span) -> Span | None:
        """Where the value's own characters stand, if they cover `span`."""
        if isinstance(value, float):
            # A float has lost its trailing zeros.
            is_plain = _PLAIN_NUMBER.fullmatch(self._written(index, span))
            return index.original(span) if is_plain else None
        text = value.isoformat() if isinstance(value, date | time) else str(value)
        # JSON and HTML cannot hold some characters as they are, so their escapes count too.
        for view, (start, end) in (
            (View(self._document), index.original(span)),
            (index.plain, index.view.original(span)),
        ):
            if (at := view.text.find(text, max(end - len(text), 0), start + len(text))) >= 0:
                return view.original((at, at + len(text)))
        return None

    def _written(self, index: _Index, span: Span) -> str:
        start, end = index.original(span)
        return self._document[start:end].encode(errors="replace").decode()


def load_tables() -> None:
    """Load the names of months and scales now, so that the first search need not."""
    evidence = Evidence("1 May 2024, 1.5 million")
    evidence.dates()
    evidence.numbers()


def _is_within(span: Span, spans: Sequence[Span]) -> bool:
    return any(start <= span[0] and span[1] <= end for start, end in spans)


def _bare(value: Any) -> Any:
    """A bool, number, date, time or str."""
    if isinstance(value, Enum):
        value = value.value
    if hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    if isinstance(value, int | float | Decimal | date | time):
        return value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _typed(value: Any) -> Typed:
    """JSON gives dates and exact amounts as text, so those are read too."""
    if isinstance(value, Decimal | date | time):
        return value
    if isinstance(value, int | float):
        return Decimal(value if isinstance(value, int) else str(value))
    try:
        if found := _ISO_DATE.fullmatch(value):
            return datetime.fromisoformat(value) if found[1] else date.fromisoformat(value)
        if _ISO_TIME.fullmatch(value):
            return time.fromisoformat(value)
    except ValueError:
        return str(value)
    return Decimal(value) if _AMOUNT.fullmatch(value) else str(value)
