"""An agent's `redact=`: what finds the private values in a text."""

import inspect
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from redraft.correction.require import require_function
from redraft_validators import SetupError

Span = tuple[int, int]
Finder = Callable[[str], Iterable[Span]]
Given = Iterable[str | re.Pattern[str]] | Finder


@dataclass(frozen=True, slots=True)
class Redact:
    patterns: tuple[re.Pattern[str], ...] = ()
    functions: tuple[Finder, ...] = ()

    @classmethod
    def of(cls, given: "Given | Redact | None") -> "Redact":
        if given is None or isinstance(given, Redact):
            return given or cls()
        if callable(given):
            require_function("redact", given, ("text",))
            if inspect.iscoroutinefunction(given):
                raise SetupError("redact must be a plain function, not an async one")
            return cls(functions=(given,))
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise SetupError("redact takes a list of regular expressions, or a function of a text")
        return cls(patterns=tuple(map(_compiled, given)))

    def __bool__(self) -> bool:
        return bool(self.patterns or self.functions)

    def __or__(self, other: "Redact") -> "Redact":
        return Redact(
            tuple(dict.fromkeys(self.patterns + other.patterns)),
            self.functions + tuple(each for each in other.functions if each not in self.functions),
        )

    def find(self, text: str) -> list[Span]:
        return self.by_patterns(text) + self.by_functions(text)

    def by_patterns(self, text: str) -> list[Span]:
        return [found.span() for each in self.patterns for found in each.finditer(text)]

    def by_functions(self, text: str) -> list[Span]:
        return [span for each in self.functions for span in _spans(each(str(text)), len(text))]


def _compiled(pattern: object) -> re.Pattern[str]:
    if not isinstance(getattr(pattern, "pattern", pattern), str):
        raise SetupError(f"each of redact's patterns must be text, not {type(pattern).__name__}")
    assert isinstance(pattern, str | re.Pattern)
    try:
        return re.compile(pattern)
    except re.error as error:
        raise SetupError(f"redact: {pattern!r} is no regular expression: {error}") from None


def _spans(given: Iterable[Span], length: int) -> Iterator[Span]:
    """Raises for an invalid span. Skipping it would send its value to the provider."""
    try:
        spans = [(operator.index(start), operator.index(end)) for start, end in iter(given)]
    except (TypeError, ValueError) as error:
        raise TypeError("redact must return or yield (start, end) pairs of numbers") from error
    for start, end in spans:
        if not 0 <= start <= end <= length:
            raise ValueError(f"redact gave ({start}, {end}) for a text of {length} characters")
        yield start, end
