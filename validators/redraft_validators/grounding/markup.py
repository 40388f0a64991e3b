"""A document's text without the escapes of JSON, or the tags and entities of HTML and XML."""

import html
import json
import unicodedata
from collections.abc import Iterator

import regex

from redraft_validators.grounding.view import View

_ESCAPE = regex.compile(
    r'\\u[dD][89abAB]\p{AHex}{2}\\u[dD][c-fC-F]\p{AHex}{2}|\\u\p{AHex}{4}|\\["\\/nrt]'
)
# Outside its strings, JSON has no thousands: a comma parts two values, and a point is decimal.
_BARE_MARK = regex.compile(r'"(?:[^"\\]++|\\.)*+"?(*SKIP)(*FAIL)|,|\.\d{3}(?!\d)', regex.DOTALL)
_ENTITY = regex.compile(r"&(?:#[0-9]{1,7}|#[xX]\p{AHex}{1,6}|[a-zA-Z][a-zA-Z0-9]{1,30});")
_IS_MARKUP = regex.compile(r"</[a-zA-Z][\w:.\-]*+\s*+>|<br\s*+/?>", regex.IGNORECASE)
_TAG = regex.compile(r"</?[a-zA-Z][\w:.\-]*+(?:\s[^<>]*+|/)?>")
_INLINE_TAG = regex.compile(
    r"</?(?:a|abbr|b|em|font|i|mark|small|span|strong|sub|sup|u|wbr)(?:\s[^<>]*+|/)?>",
    regex.IGNORECASE,
)
# Digits on both sides of a tag are two numbers, or a price with its cents raised.
_BETWEEN_DIGITS = regex.compile(rf"(?<=\d)(?:{_TAG.pattern})++(?=\d)")
_RAISED_CENTS = regex.compile(r"(?<=\d)<sup(?:\s[^<>]*+)?>(?=\d\d</sup>)", regex.IGNORECASE)
_SMALL_CENTS = regex.compile(r"(?<=\d)(?<![.,]\d\d?)[.,]?[⁰¹²³⁴-⁹]{2}(?![⁰¹²³⁴-⁹])")


def plain_views(document: str) -> Iterator[View]:
    """The ways to read the document as plain text, the likeliest first."""
    view = View(document)
    if document.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        if _is_json(document):
            view = view.sub(_BARE_MARK, lambda mark: "\n" if mark == "," else mark + "0")
        view = view.sub(_ESCAPE, lambda escape: json.loads(f'"{escape}"'))
    if not _IS_MARKUP.search(view.text):
        yield (plain := without_entities(view))
        if not plain.text.isascii() and _SMALL_CENTS.search(plain.text):
            yield plain.sub(
                _SMALL_CENTS, lambda cents: "." + unicodedata.normalize("NFKC", cents[-2:])
            )
        return
    # A tag may part two cells, stand inside a word or number, or hold a value as an attribute.
    yield without_entities(view.sub(_TAG, "\n"))
    joined = view.sub(_RAISED_CENTS, ".").sub(_BETWEEN_DIGITS, "\n").sub(_INLINE_TAG, "")
    yield without_entities(joined.sub(_TAG, "\n"))
    yield without_entities(view.sub(_TAG, lambda tag: f"\n{tag[1:-1]}\n"))


def without_entities(view: View) -> View:
    return view.sub(_ENTITY, html.unescape)


def _is_json(document: str) -> bool:
    """Whether it is one JSON value, or starts as JSON Lines do."""
    text = document.lstrip("\ufeff \t\r\n")
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(text)
    except (ValueError, RecursionError):
        return False
    return text[end:].lstrip()[:1] in ("", text[0])
