"""Placeholders in place of one document's private values, and those values back again.

A job holds only the real values. They are masked as each request is made, and put back as its
answer arrives.
"""

import bisect
import copy
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from redraft.correction.redact import Redact, Span
from redraft_validators import Violation
from redraft_validators.once import lazy

ADVICE = "A placeholder such as [PRIVATE_1] hides a value. Copy it exactly where that value is due."

# An example's placeholders have an E. A model may drop the brackets.
_PLACEHOLDER = re.compile(r"\[(PRIVATE_E?\d+)\]|\b(PRIVATE_E?\d+)")
_WORD = re.compile(r"[^\W_]+")
# Words that are written as one, such as a date or an address.
_COMPOUND = re.compile(r"[^\W_]+(?:[-+./@_]+[^\W_]+)*")
# A value this long is masked even inside a word. A shorter one often stands there by chance.
_LONG = 8


class Mask:
    def __init__(self, text: str, spans: Iterable[Span], public: str = "", mark: str = "") -> None:
        """A value is masked wherever it stands in `text`. Every request shows `public` anyway."""
        self._text, self._public, self._mark = text, public, mark
        # The document may itself hold text like a placeholder. Those numbers are not given out.
        self._own = set(_names_in(text))
        self._names: dict[str, str] = {}
        self._count = 0
        found = [(start, end) for start, end in spans if text[start:end].strip()]
        values = dict.fromkeys(text[start:end] for start, end in found)
        self._spans = _merged([*found, *(at for each in values for at in _places(text, each))])
        for value in (*(text[start:end] for start, end in self._spans), *values):
            self._name(value)

    def __copy__(self) -> "Mask":
        """`hide` may add placeholders, which hold for one try."""
        own = object.__new__(Mask)
        vars(own).update(vars(self), _names=dict(self._names))
        return own

    @lazy
    def text(self) -> str:
        return self.cut(0, len(self._text))

    def cut(self, start: int, end: int) -> str:
        """That stretch of the text. A value that it only touches is masked whole."""
        first = bisect.bisect_right(self._spans, start, key=lambda span: span[1])
        last = bisect.bisect_left(self._spans, end, key=lambda span: span[0])
        edits = ((a, b, self._name(self._text[a:b])) for a, b in self._spans[first:last])
        return _edited(self._text, edits, start, end)

    def hide(self, text: str, found: Iterable[Span] = ()) -> str:
        """Mask another text: each known value, even respelt or in part, and the spans `found`."""
        taken, edits = bytearray(len(text)), []

        def take(start: int, end: int, value: str | None = None) -> None:
            if taken.find(1, start, end) < 0 and text[start:end].strip():
                taken[start:end] = b"\1" * (end - start)
                edits.append((start, end, self._name(value or text[start:end])))

        for each in _PLACEHOLDER.finditer(text):
            taken[each.start() : each.end()] = b"\1" * len(each[0])
        for start, end in _merged(found):
            # A span may already hold a placeholder. Mask the rest of it.
            for free in re.finditer(b"\0+", taken[start:end]):
                take(start + free.start(), start + free.end())
        values = sorted(self._names, key=len, reverse=True)
        for value in values:
            for spelling in dict.fromkeys((value, _escaped(value))):
                for start, end in _places(text, spelling):
                    take(start, end, value)
        for start, end, value in _respelt(text, values):
            take(start, end, value)
        is_private = self._private_word_test(values)
        for pattern in (_COMPOUND, _WORD):
            for each in pattern.finditer(text):
                if any(map(is_private, _WORD.findall(each[0]))):
                    take(*each.span())
        return _edited(text, sorted(edits), 0, len(text))

    def hide_in(self, data: Any, find: Callable[[str], Iterable[Span]] = lambda text: ()) -> Any:
        """`hide`, for each key and value of JSON data."""
        if isinstance(data, dict):
            return {self.hide(key): self.hide_in(each, find) for key, each in data.items()}
        if isinstance(data, list):
            return [self.hide_in(each, find) for each in data]
        if data is None or isinstance(data, bool):
            return data
        hidden = self.hide(text := str(data), find(text))
        return data if hidden == text else hidden

    def restore(self, answer: str) -> str:
        """The JSON answer, with this document's values in place of their placeholders."""
        values = {name.strip("[]"): value for value, name in self._names.items()}

        def value_of(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            return _escaped(values[name]) if name in values else found[0]

        return _PLACEHOLDER.sub(value_of, answer)

    def violations(self, restored: Any) -> list[Violation]:
        """One for each placeholder in a record that stands for nothing in this document."""
        names = dict.fromkeys(_names_in(json.dumps(restored, ensure_ascii=False, default=str)))
        return [
            Violation("", f"[{name}] is not in the document: use one that is", "placeholder")
            for name in names
            if name not in self._own
        ]

    def _name(self, value: str) -> str:
        while value not in self._names:
            self._count += 1
            if (name := f"PRIVATE_{self._mark}{self._count}") not in self._own:
                self._names[value] = f"[{name}]"
        return self._names[value]

    @lazy
    def _public_words(self) -> set[str]:
        return set(map(_folded, set(_WORD.findall(f"{self.text} {self._public}"))))

    def _private_word_test(self, values: list[str]) -> Callable[[str], bool]:
        words = {_folded(word) for each in values for word in _WORD.findall(each)}
        letters = " ".join(map(_folded, values))

        def is_private(word: str) -> bool:
            word = _folded(word)
            is_part = len(word) >= (4 if word.isdigit() else 5) and word in letters
            return (is_part or (len(word) > 2 and word in words)) and word not in self._public_words

        return is_private


def masked_example(redact: Redact, text: str, record: Any, public: str) -> tuple[str, Any]:
    """An example's placeholders differ from a document's, so a copied one is noticed."""
    mask = Mask(text, redact.find(text), public, "E")
    return mask.text, copy.copy(mask).hide_in(record, redact.find)


def _names_in(text: str) -> Iterator[str]:
    return (whole or bare for whole, bare in _PLACEHOLDER.findall(text))


def _places(text: str, value: str) -> Iterator[Span]:
    at = text.find(value)
    while at >= 0:
        if len(value) >= _LONG or _stands_alone(text, at, at + len(value)):
            yield at, at + len(value)
        at = text.find(value, at + len(value))


def _respelt(text: str, values: Iterable[str]) -> Iterator[tuple[int, int, str]]:
    """Where a value stands in another case, or with other accents, spaces or signs."""
    folded = list(map(_folded, text))
    letters, origins = "".join(folded), [at for at, each in enumerate(folded) for _ in each]
    for value in values:
        wanted = _folded(value)
        at = letters.find(wanted) if len(wanted) > 2 else -1
        while at >= 0:
            start, end = origins[at], origins[at + len(wanted) - 1] + 1
            if len(wanted) >= _LONG or _stands_alone(text, start, end):
                yield start, end, value
            at = letters.find(wanted, at + 1)


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Only ASCII counts as the rest of a word, since many scripts put no spaces between words."""
    edges = (text[max(at - 1, 0) : at + 1] for at in (start, end))
    return not any(
        len(pair) == 2 and pair.isascii() and (pair.isalpha() or pair.isdigit()) for pair in edges
    )


def _folded(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _edited(text: str, edits: Iterable[tuple[int, int, str]], at: int, end: int) -> str:
    shown = []
    for first, last, name in itertools.chain(edits, [(end, end, "")]):
        shown += [text[at:first], name]
        at = last
    return "".join(shown)
