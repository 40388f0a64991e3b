"""How numbers and dates are written: in one locale, or in any. The facts come from Babel."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from babel import Locale, UnknownLocaleError
from babel.localedata import resolve_locale_filename
from babel.numbers import get_decimal_symbol, get_group_symbol

from redraft_validators.grounding.fold import fold
from redraft_validators.once import made_once
from redraft_validators.violation import SetupError

# The languages that are known without `locale=`. A region is listed if it has words of its own.
_LANGUAGES = (
    "en en_GB en_IN af ar ar_DZ ar_MA ar_SY bg bn ca cs da de de_AT el es es_419 es_MX et fa fi "
    "fil fr fr_CA he hi hr hu id is it ja ka kk ko lt lv mr ms ne nl no pl pt pt_PT ro ru sk sl "
    "sr sr_Latn sv sw ta th tr uk ur vi zh zh_Hant"
)


@dataclass(frozen=True, eq=False)
class Conventions:
    """The words are folded. None means that no locale was named, so either way may be meant."""

    months: Mapping[str, tuple[int, ...]]
    scales: Mapping[str, tuple[Decimal, ...]]
    # The month names of English and of the named locale.
    sure: frozenset[str]
    language: str | None = None
    decimal_mark: str | None = None
    groups_by_space: bool | None = None
    day_first: bool | None = None
    year_first: bool | None = None


def parse_locale(name: str) -> Locale:
    try:
        return Locale.parse(name.replace("-", "_"))
    except (UnknownLocaleError, ValueError):
        raise SetupError(
            f'Grounded does not know the locale {name!r}: write one such as "de_DE" or "en_US"'
        ) from None


@made_once
def conventions(name: str | None) -> Conventions:
    if name is None:
        return _any_language()
    locale, known = parse_locale(name), _any_language()
    short, long = (locale.date_formats[length].format.lower() for length in ("short", "long"))
    months = _table(_months(locale.months))
    return Conventions(
        {**known.months, **months},
        {**known.scales, **_table(_scales(locale.compact_decimal_formats))},
        known.sure.union(months),
        locale.language,
        decimal_mark=fold(get_decimal_symbol(locale)),
        groups_by_space=get_group_symbol(locale).isspace(),
        # The short form may be ISO's, which says nothing of how 05/04/2024 is meant.
        day_first=long.find("%(d") < long.find("%(m"),
        year_first=short.startswith("%(y"),
    )


@made_once
def _any_language() -> Conventions:
    months: list[tuple[str, int]] = [("sept", 9)]
    scales = [("%", Decimal("0.01")), ("mn", Decimal(10**6)), ("mm", Decimal(10**6))]
    for language in _LANGUAGES.split():
        # Locale() would keep all of each language's data for good: 60 MB for these.
        with open(resolve_locale_filename(language), "rb") as file:
            data = pickle.load(file)
        months += _months(data.get("months", {}))
        scales += _scales(data.get("compact_decimal_formats", {}))
        if language == "en":
            # A German "Billion" is a thousand English ones. That takes `locale=`.
            english = {word: scale for word, scale in _table(scales).items() if len(word) > 3}
            sure = frozenset(name for name, _ in months)
    return Conventions(_table(months), _table(scales) | english, sure)


def _months(contexts: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    for widths in _mappings(contexts, "format", "stand-alone"):
        for names in _mappings(widths, "wide", "abbreviated"):
            for number, name in names.items():
                if not any(character.isdigit() for character in name):
                    yield fold(name).rstrip(".׳॰"), number


def _scales(lengths: Mapping[str, Any]) -> Iterator[tuple[str, Decimal]]:
    for plurals in _mappings(lengths, "short", "long"):
        for patterns in _mappings(plurals, *plurals):
            # "00 Mio." for 10,000,000 means that a "Mio." is 1,000,000.
            for magnitude, pattern in patterns.items():
                word = fold(pattern.suffix[0]).replace("'", "").strip(" .॰")
                if word and (zeros := pattern.pattern.count("0")):
                    yield word, Decimal(int(magnitude) // 10 ** (zeros - 1))


def _mappings(data: Mapping[str, Any], *keys: str) -> list[Mapping[Any, Any]]:
    """Those of the keys that hold data of their own, and do not point to another's."""
    return [data[key] for key in keys if isinstance(data.get(key), Mapping)]


def _table(pairs: Iterable[tuple[str, Any]]) -> dict[str, tuple[Any, ...]]:
    """Every meaning of each word: "listopad" is November in Polish and October in Croatian."""
    table: dict[str, tuple[Any, ...]] = {}
    for word, meaning in dict.fromkeys(pairs):
        table[word] = (*table.get(word, ()), meaning)
    return table
