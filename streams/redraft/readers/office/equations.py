"""Word's equations, on one line."""

from collections.abc import Callable
from typing import Any

from redraft.readers import marks
from redraft.readers.office.styles import properties, value
from redraft.readers.xml import name_of

PARTS = (
    "f",
    "sSup",
    "sSub",
    "sSubSup",
    "sPre",
    "rad",
    "d",
    "nary",
    "mr",
    "eqArr",
    "limLow",
    "limUpp",
)


def text_of(element: Any, text_in: Callable[[Any], str]) -> str:
    """`element` is one of `PARTS`."""
    name = name_of(element)
    own = properties(element.find(f"{{*}}{name}Pr"))
    terms = [text_in(each) for each in element.iterfind("{*}e")]

    def part(name: str) -> str:
        return "".join(map(text_in, element.iterfind("{*}" + name)))

    scripts = _script(part("sub"), marks.lowered, "_") + _script(part("sup"), marks.raised, "^")
    match name:
        case "f":
            # The space keeps it apart from a whole number before it.
            return f" {marks.fraction(part('num'), part('den'))}"
        case "rad":
            return f" {marks.raised(part('deg'))}√({''.join(terms)})"
        case "d":
            inside = value(own, "sepChr", "|").join(terms).strip()
            return value(own, "begChr", "(") + inside + value(own, "endChr", ")")
        case "nary":
            return f"{value(own, 'chr', '∫')}{scripts} {''.join(terms)}"
        case "sPre":
            return scripts + "".join(terms)
        case "mr" | "eqArr":
            return ", ".join(terms) + "; "
        case "limLow" | "limUpp":
            return f"{''.join(terms)}({part('lim')})"
    return "".join(terms) + scripts


def _script(text: str, moved: Callable[[str], str], sign: str) -> str:
    return moved(text) if not text or text.lstrip("+-−").isdigit() else f"{sign}({text})"
