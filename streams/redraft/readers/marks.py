"""How text says what a page shows by other means: cells, raised digits, struck words and boxes."""

import re
from collections.abc import Sequence

_RAISED = str.maketrans("0123456789+-−=()", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾")
_LOWERED = str.maketrans("0123456789+-−=()", "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎")
_DIGIT = re.compile(r"\d")
_BREAK_IN_NUMBERS = re.compile(r"(?<=\d) *\n\s*(?=\d)")
_ROMAN = (("m", "", ""), ("c", "d", "m"), ("x", "l", "c"), ("i", "v", "x"))

TICK = "✓"


def raised(text: str) -> str:
    """So that 17 with a raised 50 is not 1750. Letters, as in 1st, change no number and stay."""
    return text.translate(_RAISED) if _DIGIT.search(text) else text


def lowered(text: str) -> str:
    return text.translate(_LOWERED) if _DIGIT.search(text) else text


def struck(text: str) -> str:
    """Each line and cell is marked by itself, so that a table keeps its shape."""
    return re.sub(r"\S(?:[^\t\n]*\S)?", lambda found: f"[struck out: {found[0]}]", text)


def box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def comment(text: str) -> str:
    return f"[comment: {' '.join(text.split())}]"


def fraction(above: str, below: str) -> str:
    sides = (side.strip() for side in (above, below))
    return "/".join(side if side.isalnum() else f"({side})" for side in sides)


def row(cells: Sequence[str]) -> str:
    """A table's row. An empty or spanned column is an empty cell. A row with no text is ""."""
    cells = [cell.strip(" \n") if cell.strip() else "" for cell in cells]
    filled = [at for at, cell in enumerate(cells) if cell]
    if len(filled) != 1:
        return "\t".join(map(_on_one_line, cells)) if filled else ""
    # Tables are also used to frame a page. What stands alone in its row keeps its lines.
    before, after = "\t" * filled[0], "\t" * (len(cells) - filled[0] - 1)
    return "\n".join(before + line + after for line in cells[filled[0]].split("\n") if line)


def _on_one_line(cell: str) -> str:
    if "\t" in cell:
        return re.sub(r"\n+", "; ", cell.replace("\t", " | "))
    # With a space, 12 above 345 would be one number.
    return re.sub(r"(?<! ) *+\n\s*+", " ", _BREAK_IN_NUMBERS.sub("; ", cell))


def counted(number: int, kind: str) -> str:
    """A list item's number. `kind` is how the first is written: 1, 01, a, A, i or I."""
    if kind.lower() == "a" and 0 < number < 1000:
        return chr(ord(kind) + (number - 1) % 26) * ((number + 25) // 26)
    if kind.lower() == "i" and 0 < number < 4000:
        text = ""
        for digit, (one, five, ten) in zip(f"{number:04}", _ROMAN, strict=True):
            usual = five * (int(digit) // 5) + one * (int(digit) % 5)
            text += {"4": one + five, "9": one + ten}.get(digit, usual)
        return text.upper() if kind == "I" else text
    return str(number).zfill(len(kind))
