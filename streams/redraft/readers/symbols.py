"""Fonts whose codes are not Unicode's. In Symbol, an `m` is drawn as µ."""

import re

_GREEK = "αβχδεφγηιϕκλµνοπθρστυϖωξψζ", "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ"
# From 0xA1 on. A space stands for a piece of a large bracket.
_UPPER_HALF = "ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…  ↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑"
_SYMBOL = {
    **{code: chr(code) for code in range(0x20, 0x7F)},
    **dict(enumerate(_GREEK[0], 0x61)),
    **dict(enumerate(_GREEK[1], 0x41)),
    **dict(enumerate(_UPPER_HALF, 0xA1)),
    **dict(zip(b"\"$'@\\^~\xa0", "∀∃∋≅∴⊥∼€", strict=True)),
}
_TABLES = {
    "symbol": _SYMBOL,
    "wingdings": dict(
        zip(b" ()*JKLlmnopqruvx\x9f\xa1\xa7\xa8\xd8\xe0\xe8\xfb\xfc\xfd\xfe",
            " ☎☎✉☺😐☹●○■☐☐☐☐◆❖☒•○▪☐➢→→✗✓☒☑", strict=True)
    ),
    "wingdings2": dict(zip(b" *OPQRST\x97\x98\x99\xa2\xa3", " ☐✗✓☒☑☒☒•●○■☐", strict=True)),
    "wingdings3": {0x20: " "},
    "webdings": dict(zip(b" acgnr", " ✓☐■●✗", strict=True)),
}  # fmt: skip
_NAME = re.compile(r"(?:[a-z]{6}\+)?(symbol|wingdings[23]?|webdings)(?:mt|-?regular)?")


def table_of(font: str) -> dict[int, str] | None:
    found = _NAME.fullmatch(font.lower().replace(" ", ""))
    return _TABLES[found[1]] if found else None


def as_drawn(text: str, font: str) -> str:
    """Files give such a font's codes as they are, or from U+F000 on."""
    if (table := table_of(font)) is None:
        return text
    return "".join(
        table.get(code & 0xFF, "\ufffd")
        if (0x20 <= code < 0x100 and code != 0xA0) or code >> 8 == 0xF0
        else chr(code)
        for code in map(ord, text)
    )
