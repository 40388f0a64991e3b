"""The dates that a document holds."""

import heapq
from collections.abc import Iterable, Iterator
from datetime import date

import regex

from redraft_validators.grounding.fold import LETTER, UNSPACED
from redraft_validators.grounding.locales import Conventions
from redraft_validators.grounding.view import Span
from redraft_validators.grounding.years import ERAS, NO_YEAR, Years
from redraft_validators.once import made_once

_NUMERIC = regex.compile(
    r"(?<!\d|\d[./])(?P<era>(?<![a-z])[rhs])?(\d{1,4}+) ?([./\-]) ?(\d\d?+) ?\3 ?"
    r"(\d{4}|(?<=\d{4}.{3,8})\d\d?|\d\d?(?!\. \d{4}(?![.,]?\d| ?\. ?\d)))"
    r"(?=\d\d:\d\d|(?!\d|[./]\d(?!.{0,4}[./]\d)))"
)
_COMPACT = regex.compile(r"(?<![\p{Latin}\d]|\d[.,\-])\d{8}(?!\d|[.,]\d)")
_EASTERN = regex.compile(
    r"(?:(\L<eras>)? ?(?<!\d)(\d{1,4}|元) ?[年년] ?)?(?<!\d)(\d\d?) ?[月월] ?(\d\d?) ?[日일号號]",
    eras=list(ERAS),
)
# Scripts whose writers put the year first, even with two digits.
_YEAR_FIRST_SCRIPT = regex.compile(rf"{UNSPACED}|\p{{Devanagari}}")

# The parts around a month's name. Patterns with (?r) are read backwards from it.
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|o|-?го)?"
_UNTIL = r"(?: - | to | and |(?<!-\d\d?)-)"
_GAP = r"[\s.,/\-،׳॰]{0,3}"
_OF = r"(?:day of |of |del |de |d'|năm |[คพ]\.ศ\. ?)?"
_START = r"(?<!\d|\d[.,:/])"
_END = r"(?!\d|[.,:]\d)"
# Logs put the time before the year, or join it to the year with a colon.
_CLOCK = r" \d\d:\d\d:\d\d(?: [a-z]{2,5}| [+\-]\d{4})? (?=[12]\d{3})"
_YEAR = (
    rf"(?:{_CLOCK}|{_GAP}{_OF})(?P<year>[12]\d{{3}}|'?\d\d(?! ?[ap]m\b))"
    rf"(?:{_END}|(?<=\d{{4}})(?=:\d\d:))"
)
_YEAR_THEN = r"(?P<year>[12]\d{3})(?P<marked>\.? (?:gada|m\.|ж\.)|\.)?"
_DAY_BEFORE = regex.compile(rf'(?r){_START}(?:{_DAY}{_UNTIL})?[«"]?{_DAY}[»"]?{_GAP}{_OF}')
_YEAR_BEFORE = regex.compile(rf"(?r){_START}{_YEAR_THEN}{_GAP}?")
_YEAR_AND_DAY_BEFORE = regex.compile(rf"(?r){_START}{_YEAR_THEN} (?P<day>\d\d?)\.? ")
_YEAR_AFTER = regex.compile(_YEAR)
_DAY_AFTER = regex.compile(rf"{_GAP}(?:the )?{_DAY}(?:{_UNTIL}{_DAY})?{_END}")
_WORD = regex.compile(rf"{LETTER}++", regex.V1)

# A way to read a written date: its possible years, its month and its day.
Reading = tuple[list[int], int, int]


class Dates:
    def __init__(self, folded: str, conventions: Conventions) -> None:
        self._text = folded
        self._conventions = conventions
        self._years = Years(folded, conventions.language)
        self._found: dict[date, list[Span]] = {}
        for span, readings in (*self._numeric(), *self._named()):
            for day in dict.fromkeys(_real(readings)):
                self._found.setdefault(day, []).append(span)
        self._known_years = {found.year for found in self._found} - {NO_YEAR}

    def all(self) -> list[date]:
        return [day for day in self._found if day.year != NO_YEAR]

    def places(self) -> Iterator[tuple[date, Span]]:
        return ((day, span) for day in self.all() for span in self._found[day])

    def find(self, wanted: date) -> list[Span]:
        if wanted in self._found:
            return self._found[wanted]
        # "8 March" fits any year, unless the document's other dates say roughly which.
        if self._known_years and self._known_years.isdisjoint(wanted.year + n for n in (-1, 0, 1)):
            return []
        return self._found.get(wanted.replace(year=NO_YEAR), [])

    def nearest(self, wanted: date) -> list[Span]:
        def distance(found: date) -> int:
            same_year = wanted.replace(year=NO_YEAR) if found.year == NO_YEAR else wanted
            return abs((found - same_year).days)

        return [self._found[each][0] for each in heapq.nsmallest(20, self._found, key=distance)]

    def _numeric(self) -> Iterator[tuple[Span, list[Reading]]]:
        text, years = self._text, self._years.of
        eastern = not text.isascii() and bool(_YEAR_FIRST_SCRIPT.search(text))
        for found in _NUMERIC.finditer(text):
            era, first, mark, second, third = found.groups()
            year_first = (years(first), int(second), int(third))
            if era and eastern and len(third) < 3:
                yield found.span(), [(years(first, era), int(second), int(third))]
                continue
            span = (found.start(2), found.end())
            if len(first) == 4 or (len(first) == 3 and eastern):
                yield span, [year_first]
            elif len(first) < 3:
                # The year leads only in these forms. In any other, 09/02/17 is not in 2009.
                is_spaced = " " in found[0] and mark == "."
                may_lead = eastern or mark == "-" or is_spaced or (mark == "/" and len(third) == 1)
                leading = self._conventions.year_first
                year_last = self._in_order(years(third), int(first), int(second))
                if leading and any(_real([year_first])):
                    yield span, [year_first]
                elif may_lead and (leading is None or not any(_real(year_last))):
                    yield span, [*year_last, year_first]
                else:
                    yield span, year_last
        for found in _COMPACT.finditer(text):
            digits = found[0]
            if digits[:2] in ("19", "20"):
                yield found.span(), [([int(digits[:4])], int(digits[4:6]), int(digits[6:]))]
            if digits[4:6] in ("19", "20"):
                first, second = int(digits[:2]), int(digits[2:4])
                yield found.span(), self._in_order([int(digits[4:])], first, second)
        if eastern:
            for found in _EASTERN.finditer(text):
                era, year, month, day = found.groups("")
                start = found.end() - len(found[0].lstrip())
                yield (start, found.end()), [(years(year, era), int(month), int(day))]

    def _in_order(self, years: list[int], first: int, second: int) -> list[Reading]:
        """Both orders of day and month, unless the locale's own order gives a date."""
        both = [(years, second, first), (years, first, second)]
        if (day_first := self._conventions.day_first) is None:
            return both
        own = [both[0] if day_first else both[1]]
        return own if any(_real(own)) else both

    def _named(self) -> Iterator[tuple[Span, list[Reading]]]:
        # A number belongs to one date: in "May 5, 2024 June 6", the year is not June's.
        taken = 0
        for (start, end), months, is_sure in self._month_names():
            for parts in self._around(start, end, taken):
                year = next((part["year"] for part in parts if "year" in part.re.groupindex), "")
                if not year and not is_sure:
                    continue
                days = [day for part in parts for day in part.capturesdict().get("day", ())]
                span = (
                    min(start, *(p.start() for p in parts)),
                    max(end, *(p.end() for p in parts)),
                )
                years = self._years.of(year.lstrip("'"))
                yield span, [(years, month, int(day)) for month in months for day in days]
                if len(year) == 4:
                    taken = span[1]

    def _month_names(self) -> Iterator[tuple[Span, tuple[int, ...], bool]]:
        """Each name, its months, and whether it surely is one even with no year beside it."""
        months = self._conventions.months
        for found in _name_pattern(self._conventions).finditer(self._text):
            # Hebrew writes "in April" as one word.
            name = found[0].removeprefix("ב")
            if found["number"]:
                yield found.span(), (int(found["number"]),), True
            elif name in months:
                # "3 set" and "5 ago" are more likely English than Italian.
                is_sure = len(name) > 3 or not name.isascii() or name in self._conventions.sure
                yield found.span(), months[name], is_sure

    def _around(self, start: int, end: int, taken: int) -> list[list[regex.Match[str]]]:
        """The parts that make a date with the month's name. Without a year, either side may."""
        text, window = self._text, (max(start - 32, min(taken, start)), start)
        day_before, day_after = _DAY_BEFORE.match(text, *window), _DAY_AFTER.match(text, end)
        year_before = _YEAR_BEFORE.match(text, *window)
        year_after = _YEAR_AFTER.match(text, end)
        year_last = day_after and _YEAR_AFTER.match(text, day_after.end())

        whole = [(day_before, year_after), (day_after, year_last), (year_before, day_after)]
        if year_before and year_before["marked"] and not (year_last and "," in year_last[0]):
            whole.reverse()
        dated = [[one, other] for one, other in whole if one and other]
        if (both := _YEAR_AND_DAY_BEFORE.match(text, *window)) and both["marked"]:
            dated.insert(0 if len(both["marked"]) > 1 else len(dated), [both])
        if not dated:
            return [[day] for day in (day_before, day_after) if day]
        # In "18 Jun 18" the last number is the year, and in "2 March 5, 2020" the day.
        return [max(dated, key=_year_digits)]


def _year_digits(parts: list[regex.Match[str]]) -> int:
    return max(len(part.groupdict().get("year", "")) for part in parts)


def _real(readings: Iterable[Reading]) -> Iterator[date]:
    for years, month, day in readings:
        for year in years:
            try:
                yield date(year, month, day)
            except (ValueError, OverflowError):
                continue


@made_once
def _name_pattern(conventions: Conventions) -> regex.Pattern[str]:
    """Any word, to be looked up, which is far quicker than a thousand alternatives."""
    # Catalan's "de gener" is found by its last word.
    odd = [n for n in conventions.months if not _WORD.fullmatch(n) and not n.isascii()]
    return regex.compile(
        rf"th(?:áng|g) ?(?P<number>\d\d?)(?!\d)|(?=[^\x00-\x7f])\L<odd>|{_WORD.pattern}",
        regex.V1,
        odd=odd,
    )
