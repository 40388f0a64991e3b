"""The style of each element of a page, as far as it decides what a person sees."""

import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tinycss2
from selectolax.lexbor import SelectolaxError
from tinycss2.color3 import parse_color

Declared = Mapping[str, str]
Colour = tuple[float, float, float]

_MATTERS = re.compile(
    r"display|visibility|opacity|color|background.*|font(-size|-family)?|text-decoration.*|float"
    r"|vertical-align|white-space|(max-)?(height|width)|overflow.*|position|left|top|text-indent"
    r"|(margin|padding)(-left|-right)?|flex-(direction|flow)|grid-template-columns|list-style.*"
)
_ATTRIBUTES = {
    "bgcolor": "background",
    "color": "color",
    "text": "color",
    "face": "font-family",
    "size": "font-size",
}
_FONT = re.compile(
    r"(?:^|\s)([\d.]+(?:p[xt]|r?em|%)|0|[a-z-]*(?:small|medium|large))(?:/\S+)?\s+(.+)"
)
_NO_COLOUR = ("", "none", "transparent", "inherit", "unset", "0", "currentcolor")
_NOTHING = re.compile(r"(0*\.?0+|1(\.0*)?px|0?\.\d+p[xt])([a-z]*|%)")
_FAR_OFF = re.compile(r"-\d{3,}[a-z]*")
_MOST_RULES = 2000


class Look(NamedTuple):
    """What an element hands down to those inside it."""

    # None where it is not known, as on a picture. Text there counts as seen.
    ink: Colour | None = (0, 0, 0)
    paper: Colour | None = (1, 1, 1)
    is_invisible: bool = False
    is_tiny: bool = False
    keeps_spaces: bool = False
    font: str = ""

    @property
    def hides_text(self) -> bool:
        pairs = zip(self.ink or (), self.paper or (), strict=False)
        is_faint = self.ink and self.paper and all(abs(a - b) < 0.04 for a, b in pairs)
        return self.is_invisible or self.is_tiny or bool(is_faint)

    def inside(self, style: Declared) -> "Look":
        if not style:
            return self
        ink, paper, is_invisible, is_tiny, keeps_spaces, font = self
        ink = ink if style.get("color", "") in _NO_COLOUR else _colour(style["color"])
        paper = paper if style.get("background", "") in _NO_COLOUR else _colour(style["background"])
        paper = paper if style.get("background-image", "") in _NO_COLOUR else None
        if visibility := style.get("visibility"):
            is_invisible = visibility in ("hidden", "collapse")
        if size := style.get("font-size"):
            is_tiny = bool(_NOTHING.fullmatch(size)) or (
                is_tiny and bool(re.search(r"\dem|%", size))
            )
        if spaces := style.get("white-space"):
            keeps_spaces = spaces.startswith("pre")
        is_invisible |= style.get("color") == "transparent"
        font = style.get("font-family", font).partition(",")[0].strip("\"' ")
        return Look(ink, paper, is_invisible, is_tiny, keeps_spaces, font)


class Styles:
    def __init__(self, tree: Any) -> None:
        self._matched: defaultdict[int, list[tuple[tuple[bool, int], str, str]]] = defaultdict(list)
        sheets = (each for each in tree.css("style") if each.attributes.get("media") != "print")
        rules = [rule for sheet in sheets for rule in _rules(sheet.text())]
        for selector, content in rules[:_MOST_RULES]:
            weight = 100 * selector.count("#") + 10 * len(re.findall(r"[.\[:]", selector))
            weight += len(re.findall(r"(?:^|[\s>+~])[a-z]", selector, re.IGNORECASE))
            with contextlib.suppress(SelectolaxError):
                declared = list(_declared(content, weight))
                for node in tree.css(selector) if declared else ():
                    self._matched[node.mem_id] += declared

    def of(self, node: Any, attributes: Mapping[str, str | None]) -> Declared:
        style = {
            name: _as_css(key, value)
            for key, name in _ATTRIBUTES.items()
            if (value := attributes.get(key))
        }
        if attributes.get("background"):
            style["background-image"] = "url()"
        found = [*self._matched.get(node.mem_id, ()), *_declared(attributes.get("style"), 10**6)]
        return style | {name: value for _, name, value in sorted(found, key=lambda each: each[0])}


def is_gone(style: Declared) -> bool:
    """Whether nothing inside the element can be seen, whatever its own style."""
    sizes = (style.get(name, "") for name in ("height", "max-height", "width", "max-width"))
    places = (style.get(name, "") for name in ("left", "top") if style.get("position"))
    return (
        style.get("display") == "none"
        or bool(re.fullmatch(r"0*\.?0+%?", style.get("opacity", "")))
        or (style.get("overflow") == "hidden" and any(map(_NOTHING.fullmatch, sizes)))
        or any(map(_FAR_OFF.fullmatch, (*places, style.get("text-indent", ""))))
    )


def stands_apart(style: Declared) -> bool:
    """Whether an element inside a line has room around it."""
    rooms = (value for name, value in style.items() if name.startswith(("margin", "padding")))
    return (
        style.get("display", "").startswith(("inline-", "table-cell"))
        or style.get("float", "none") != "none"
        or style.get("position") == "absolute"
        or any(re.search(r"[1-9]\d|[2-9]|1\D*em|auto", value) for value in rooms)
    )


def cells_in_a_row(style: Declared) -> int:
    """How many of its children an element sets side by side. 0 if it lays out no boxes."""
    match style.get("display"):
        case "flex" | "table-row":
            flow = style.get("flex-direction") or style.get("flex-flow", "")
            return 1 if "column" in flow else sys.maxsize
        case "grid":
            columns = style.get("grid-template-columns", "")
            repeated = re.fullmatch(r"repeat\(\s*([1-9]\d?)\s*,.*", columns)
            return (
                int(repeated[1]) if repeated else len(re.sub(r"\(.*?\)", "", columns).split()) or 1
            )
    return 0


def _rules(sheet: Any) -> Iterator[tuple[str, Any]]:
    for rule in tinycss2.parse_stylesheet(sheet, skip_comments=True, skip_whitespace=True):
        if rule.type == "qualified-rule":
            for selector in re.split(r",(?![^()]*\))", tinycss2.serialize(rule.prelude)):
                yield selector.strip(), rule.content
        elif rule.type == "at-rule" and rule.lower_at_keyword == "media" and rule.content:
            # The page is read as a wide screen shows it.
            asked = re.sub(
                r"only|screen|all|and|\(min-[^)]*\)|[\s,]", "", tinycss2.serialize(rule.prelude)
            )
            yield from () if asked else _rules(rule.content)


def _declared(content: Any, weight: int) -> Iterator[tuple[tuple[bool, int], str, str]]:
    for each in tinycss2.parse_blocks_contents(content, skip_comments=True) if content else ():
        if each.type == "declaration" and _MATTERS.fullmatch(each.lower_name):
            value = tinycss2.serialize(each.value).strip().lower()
            rank = each.important, weight
            if each.lower_name != "font":
                yield rank, each.lower_name.removesuffix("-color"), value
            elif found := _FONT.search(value):
                yield from ((rank, "font-size", found[1]), (rank, "font-family", found[2]))


def _as_css(attribute: str, value: str) -> str:
    if attribute == "size":
        return "medium"
    is_bare = attribute != "face" and re.fullmatch(r"[0-9a-fA-F]{6}", value)
    return f"#{value}" if is_bare else value.lower()


def _colour(text: str) -> Colour | None:
    found = parse_color(text) if text else None
    return (found[0], found[1], found[2]) if isinstance(found, tuple) and found[3] == 1 else None
