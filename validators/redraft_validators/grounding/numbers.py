"""The numbers that a document holds, with the signs and scale words that stand around them."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import product

import regex
from babel.core import get_global

from redraft_validators.grounding.digits import pieces, readings
from redraft_validators.grounding.fold import LETTER, LETTER_OR_DIGIT, UNSPACED
from redraft_validators.grounding.locales import Conventions
from redraft_validators.grounding.number_words import eastern_number, spelled_numbers
from redraft_validators.grounding.text import stands_alone
from redraft_validators.grounding.view import Span
from redraft_validators.once import lazy, made_once

# A run of digits and the marks that join them, taken whole so that no part of it can match.
_RUN = regex.compile(r"(?:(?<![\w.,)])\.)?[0-9]++(?:[.,:/'\-][0-9]++)*+(?:e[+\-]?[0-9]{1,2}\b)?")
_SPACED = regex.compile(
    r"[1-9][0-9]{0,2}(?: [0-9]{3}(?![0-9])){1,6}+(?:[.,][0-9]++)?+(?![.,:/'][0-9])"
)
# As likely a quantity and a price as one number.
_QUANTITY_AND_PRICE = regex.compile(r"(?<!(?:\p{Sc}|:) ?|-)[0-9]+ [0-9]{3}\.[0-9]+$")
# Read backwards from the run.
_BEFORE = regex.compile(
    r"(?r)(?:(?P<outer>-)|(?P<bracket>\())?(?P<unit>[a-z]{0,20}+\p{Sc}?+)(?P<gap> ?)(?P<inner>-?)"
)
_CENTS = regex.compile(r"\p{Sc}([0-9]{2})(?![.,]?[0-9])")
# A dash with an amount after it is that amount's sign, or makes a range.
_OWED = regex.compile(
    r"(?P<bracket>\))|(?P<apart> )?-(?![\w\p{Sc}])(?(apart)(?! \p{Sc}? ?[0-9]))| ?cr\b"
)
# An area or a volume, as in 85m2, is no code.
_LETTERS_AND_DIGIT = regex.compile(r"(?!(?:[kcdm]?m|ft|in)[23]\b)([a-z]++)[0-9]")
_GROUPED_BY_MARKS = regex.compile(r"[0-9],[0-9]{3}\.[0-9]|[0-9]\.[0-9]{3},[0-9]")
_HEADER = regex.compile(r"[^\d,\n]++(?:,[^\d\s,][^,\n]*+)++\n")
_WORD_END = regex.compile(LETTER_OR_DIGIT, regex.V1)
_IS_UNSPACED = regex.compile(UNSPACED)
_MONEY_AFTER = regex.compile(r" ?(?:\p{Sc}|(\p{L}{2,3})\b)")
# Scale words that are also units or common words: "5 mil" may be five, but "5 million" is not.
_ALSO_OTHER_WORDS = frozenset({"mil", "mill", "bin", "tis", "千", "천", "만", "兆", "조", "พัน"})
_MAX_LENGTH = 60


@dataclass(frozen=True, slots=True)
class Written:
    """One reading of a number."""

    value: Decimal
    # The characters that give this reading. In "5 m", 5 has the digit, and 5,000,000 has all.
    span: Span
    # All that belongs to the number in any reading.
    whole: Span
    is_money: bool = False


class Numbers:
    def __init__(self, folded: str, conventions: Conventions) -> None:
        self._text = folded
        self._conventions = conventions
        self._found: dict[Decimal, list[Written]] = {}
        for written in self._scan():
            self._found.setdefault(written.value, []).append(written)

    def all(self) -> list[Decimal]:
        return list(self._found)

    def places(self) -> Iterator[tuple[Decimal, Span]]:
        return ((value, each.span) for value, own in self._found.items() for each in own)

    def find(self, number: Decimal) -> list[Written]:
        if not number.is_finite():
            return []
        return self._found.get(number) or self._spelled.get(number, [])

    def nearest(self, number: Decimal) -> list[Span]:
        target = float(number) if number.is_finite() else 0.0
        digits = _digits(number)

        # The same digits come first: a slipped decimal point or sign is the likeliest mistake.
        def distance(value: Decimal) -> tuple[bool, float]:
            return _digits(value) != digits, abs(float(value) - target)

        found = self._found or self._spelled
        return [found[value][0].whole for value in heapq.nsmallest(10, found, key=distance)]

    @lazy
    def _spelled(self) -> dict[Decimal, list[Written]]:
        found: dict[Decimal, list[Written]] = {}
        for value, span in spelled_numbers(self._text):
            found.setdefault(value, []).append(Written(value, span, span))
        return found

    @lazy
    def _groups_by_marks(self) -> bool:
        return bool(_GROUPED_BY_MARKS.search(self._text))

    @lazy
    def _header_commas(self) -> int:
        """The commas in the first line, if the document starts as a CSV file does. Else -1."""
        header = _HEADER.match(self._text)
        return header[0].count(",") if header else -1

    def _scan(self) -> Iterator[Written]:
        text, position, mark = self._text, 0, self._conventions.decimal_mark
        while run := _RUN.search(text, position):
            start, position = run.span()
            if position - start > _MAX_LENGTH:
                continue
            # A number of several runs comes first. Its pieces count only where it is in doubt.
            values, end, in_doubt = self._longer(start)
            if found := list(self._in_context(values, start, end)):
                yield from found
                if not in_doubt:
                    position = max(written.whole[1] for written in found)
                    continue
            values = readings(run[0], mark)
            for written in self._in_context(values, start, position):
                yield written
                position = max(position, written.whole[1])
            if not values or self._is_in_row(*run.span()):
                yield from self._pieces(run[0], start)

    def _pieces(self, run: str, start: int) -> Iterator[Written]:
        """The cells of a row, or the ends of a range. In 50-60k, the scale is that of both."""
        end = start + len(run)
        sizes = self._sizes(end)
        for offset, piece in pieces(run):
            values = readings(piece, self._conventions.decimal_mark)
            span = (start + offset, start + offset + len(piece))
            if not offset:
                yield from self._in_context(values, *span)
            own = sizes if span[1] == end or "-" in run else [(Decimal(1), end)]
            for value, (factor, size_end) in product(values, own):
                whole = (span[0], own[-1][1] if span[1] == end or factor != 1 else span[1])
                if offset or factor != 1:
                    yield Written(value * factor, span if size_end == end else whole, whole)

    def _longer(self, start: int) -> tuple[list[Decimal], int, bool]:
        """For 23 456,78 or 1万2000: the values, the end, and whether it may be several numbers."""
        if spaced := _SPACED.match(self._text, start):
            by_space = self._conventions.groups_by_space
            if by_space is None:
                is_money = self._after_currency(spaced.end()) > spaced.end()
                by_space = not (
                    _QUANTITY_AND_PRICE.match(self._text, *spaced.span())
                    or (self._groups_by_marks and not is_money)
                )
            return readings(spaced[0], None), spaced.end(), not by_space
        if not self._text.isascii() and (eastern := eastern_number(self._text, start)):
            return [eastern[0]], eastern[1], " " in self._text[start : eastern[1]]
        return [], start, True

    def _is_in_row(self, start: int, end: int) -> bool:
        """Whether the commas of 100,200 may part cells, as in `A,100,200` or `[100,200]`."""
        before, after = self._text[max(start - 1, 0) : start], self._text[end : end + 2]
        is_line = before == "\n" and after[:1] in "\r\n"
        return (
            before == ","
            or (is_line and self._text.count(",", start, end) == self._header_commas)
            or (before == "[" and after[:1] == "]")
            or (after[:1] == "," and after[1:].strip() not in ("", "-"))
        )

    def _in_context(self, values: list[Decimal], start: int, end: int) -> Iterator[Written]:
        if not values:
            return
        text = self._text
        before = _BEFORE.match(text, max(start - 30, 0), start)
        assert before  # Every part of it is optional.
        unit, is_plain = before["unit"], text[start:end].replace(" ", "").isdigit()
        is_money = has_currency = bool(unit) and (not unit[-1].isalpha() or unit in _currencies())
        glued = "" if before["gap"] or before["inner"] or is_money or unit in _LABELS else unit
        if is_plain and self._is_code(glued, start, end):
            return
        if (cents := _CENTS.match(text, end)) and all(v == int(v) for v in values):
            values = [value + Decimal(cents[1]) / 100 for value in values]
            end, is_money = cents.end(), True
        is_money = is_money or self._after_currency(end) > end

        sizes = self._sizes(end)
        signs = self._signs(before, has_currency, is_plain, start, end)
        whole = (min(each[1] for each in signs), max(sizes[-1][1], *(each[2] for each in signs)))
        for value in values:
            for factor, size_end in sizes:
                for sign, sign_start, sign_end in signs:
                    sized = value if factor == 1 else value * factor
                    signed = sized.copy_negate() if sign < 0 else sized
                    yield Written(signed, (sign_start, max(size_end, sign_end)), whole, is_money)

    def _sizes(self, end: int) -> list[tuple[Decimal, int]]:
        """Each factor that the word after a number may give it, with the end of that reading."""
        sizes = [(Decimal(1), end)]
        if scale := _scale_pattern(self._conventions).match(self._text, end):
            word = scale[1]
            is_sure = len(word) > 2 or _IS_UNSPACED.match(word)
            sizes *= not is_sure or word in _ALSO_OTHER_WORDS
            sizes += [(factor, scale.end()) for factor in self._conventions.scales[word]]
        return sizes

    def _after_currency(self, end: int) -> int:
        after = _MONEY_AFTER.match(self._text, end)
        return after.end() if after and (after[1] is None or after[1] in _currencies()) else end

    def _is_code(self, letters_before: str, start: int, end: int) -> bool:
        """Whether letters make these digits a piece of a code, as in A123 or 12B4."""
        after = _LETTERS_AND_DIGIT.match(self._text, end, end + 22)
        letters_after = after[1] if after and after[1] != "x" else ""
        return any(
            letters and not stands_alone(end - start, len(letters))
            for letters in (letters_before, letters_after)
        )

    def _signs(
        self, before: regex.Match[str], has_currency: bool, is_plain: bool, start: int, end: int
    ) -> list[tuple[int, int, int]]:
        """Each sign that the number may have, with the span that gives it."""
        text, positive = self._text, (1, start, end)
        # The dash may come after the currency, as in "€ -5", or before it, as in "-RM 5".
        dash = None
        if before["inner"]:
            dash = start - 1
        elif before["outer"] and (has_currency or not before["unit"]):
            dash = before.start("outer")
        if dash is not None:
            negative, previous = (-1, dash, end), text[max(dash - 1, 0) : dash]
            is_hyphen = previous in (")", "-") or _WORD_END.match(previous)
            is_apart = before["gap"] and not before["unit"] and not before["inner"]
            if has_currency and before["inner"] and not is_plain:
                return [negative]
            if not is_hyphen and not is_apart:
                return [negative, positive] if _IS_UNSPACED.match(previous) else [negative]
            # "Total - 5" and "room-5" have no sign, but an amount such as "- 161,90" may have.
            if (has_currency or not is_plain) and previous != "-" and not previous.isdigit():
                return [positive, negative]
        # Accountants write a debt as (5.00), 5.00- or 5.00 CR. Others mean nothing by these.
        if owed := _OWED.match(text, self._after_currency(end)):
            if not owed["bracket"]:
                is_dash = owed["apart"] and is_plain and text[owed.end() : owed.end() + 1] == " "
                return [positive] if is_dash else [positive, (-1, start, owed.end())]
            if before["bracket"]:
                return [positive, (-1, before.start(), owed.end())]
        return [positive]


# What else may stand right before a whole number without making it a code.
_LABELS = frozenset({"x", "no", "nr", "qty"})


@made_once
def _currencies() -> frozenset[str]:
    codes = {code.lower() for code in get_global("all_currencies")}
    return frozenset({*codes, "rm", "rs", "rp", "kr", "fr", "r", "ksh", "zł", "kč"})


@made_once
def _scale_pattern(conventions: Conventions) -> regex.Pattern[str]:
    ends = rf"(?:(?<!{LETTER})|(?!{LETTER_OR_DIGIT}))"
    return regex.compile(rf" ?(\L<words>){ends}", regex.V1, words=list(conventions.scales))


def _digits(number: Decimal) -> bytes:
    return bytes(number.as_tuple().digits).strip(b"\0")
