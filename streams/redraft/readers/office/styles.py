"""A DOCX's styles and automatic numbers."""

import re
from collections.abc import Iterator
from typing import Any

from redraft.readers import marks
from redraft.readers.xml import name_of

# By the name of each property: its attributes.
Properties = dict[str, dict[str, str]]

_KINDS = {
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "decimalZero": "01",
}
_LEVELS = 9


def attributes(element: Any) -> dict[str, str]:
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def properties(element: Any) -> Properties:
    """Those of an `rPr`, a `pPr` or the like, which may be None."""
    found: Properties = {}
    for child in () if element is None else element:
        name = name_of(child)
        found |= properties(child) if name == "numPr" else {name: attributes(child)}
    return found


def value(found: Properties, name: str, default: str = "") -> str:
    return found.get(name, {}).get("val", default)


def count(found: Properties, name: str, default: int = 0) -> int:
    text = value(found, name)
    return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else default


def is_on(found: Properties, name: str) -> bool:
    return name in found and value(found, name) not in ("0", "false", "off")


class Styles:
    def __init__(self, root: Any) -> None:
        styles = () if root is None else root.iterfind("{*}style")
        self._styles = {attributes(each).get("styleId"): each for each in styles}
        self._known: dict[tuple[str, str], Properties] = {}

    def of(self, style: str, kind: str) -> Properties:
        """A style's `rPr` or `pPr`, with those of the styles that it is based on."""
        if (style, kind) not in self._known:
            # A style may be based on itself.
            self._known[style, kind] = {}
            if (own := self._styles.get(style)) is not None:
                base = self.of(value(properties(own), "basedOn"), kind)
                self._known[style, kind] = base | properties(own.find("{*}" + kind))
        return self._known[style, kind]

    def may_shade(self, style: str) -> bool:
        """Whether a table's style shades some of its cells."""
        for _ in self._styles:
            if (own := self._styles.get(style)) is None:
                break
            if own.find(".//{*}shd") is not None:
                return True
            style = value(properties(own), "basedOn")
        return False


class Numbering:
    """Counts the numbered paragraphs as they come."""

    def __init__(self, root: Any) -> None:
        schemes = {
            attributes(each).get("abstractNumId", ""): each for each in _all(root, "abstractNum")
        }
        named = {value(properties(each), "styleLink"): id for id, each in schemes.items()}
        # By list: the scheme whose count it shares, its levels, and where it starts them afresh.
        self._lists: dict[str, tuple[str, dict[int, Properties], dict[int, int]]] = {}
        self._counts: dict[str, dict[int, int]] = {}
        for each in _all(root, "num"):
            scheme = value(properties(each), "abstractNumId")
            if linked := value(properties(schemes.get(scheme)), "numStyleLink"):
                scheme = named.get(linked, scheme)
            changes = list(_all(each, "lvlOverride"))
            levels = [
                *_all(schemes.get(scheme), "lvl"),
                *(x for c in changes for x in _all(c, "lvl")),
            ]
            starts = {
                _level(change): count(own, "startOverride")
                for change in changes
                if "startOverride" in (own := properties(change))
            }
            described = {_level(level): properties(level) for level in levels}
            self._lists[attributes(each).get("numId", "")] = scheme, described, starts

    def label(self, paragraph: Properties) -> str:
        """What stands before the paragraph, with a space."""
        if not (found := self._lists.get(value(paragraph, "numId"))):
            return ""
        scheme, levels, starts = found
        style = value(paragraph, "pStyle")
        of_style = (at for at, level in levels.items() if style and value(level, "pStyle") == style)
        if (depth := count(paragraph, "ilvl", next(of_style, 0))) not in levels:
            return ""
        counts, level = self._counts.setdefault(scheme, {}), levels[depth]
        for above in range(depth):
            counts.setdefault(above, count(levels.get(above, {}), "start", 1))
        following = counts[depth] + 1 if depth in counts else count(level, "start")
        counts[depth] = starts.pop(depth, following)
        for below in range(depth + 1, _LEVELS):
            if value(levels.get(below, {}), "lvlRestart") != "0":
                counts.pop(below, None)

        def number(found: re.Match[str]) -> str:
            kind = value(levels.get(at := int(found[1]) - 1, {}), "numFmt")
            return marks.counted(
                counts.get(at, 1), "1" if is_on(level, "isLgl") else _KINDS.get(kind, "1")
            )

        text = re.sub(r"%([1-9])", number, value(level, "lvlText"))
        if value(level, "numFmt") == "bullet":
            text = text if text in ("☐", "☑", "☒", "✓") else "-"
        return f"{text} " if text else ""


def _all(parent: Any, name: str) -> Iterator[Any]:
    return iter(()) if parent is None else parent.iterfind("{*}" + name)


def _level(element: Any) -> int:
    text = attributes(element).get("ilvl", "")
    return int(text) if re.fullmatch(r"[0-8]", text) else 0
