"""HTML, as a mail program shows it. Nothing is fetched, and no script is run."""

import base64
import binascii
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from selectolax.lexbor import LexborHTMLParser

from redraft.correction.unread import not_read
from redraft.readers import css, images, marks, symbols
from redraft.readers.request import Request

_UNSHOWN = {"head", "script", "style", "template", "title", "annotation", "datalist", "-comment"}
_BLOCKS = re.compile(
    "address|article|aside|blockquote|body|caption|center|d[dlt]|details|div|fieldset|figcaption"
    "|figure|footer|form|h[1-6r]|header|legend|li|main|nav|[ou]l|p|pre|section|summary"
)
_EMBEDDED = {"iframe", "object", "embed", "video", "audio", "canvas"}
_NUMBERINGS = {"lower-alpha": "a", "upper-alpha": "A", "lower-roman": "i", "upper-roman": "I"}
_SPACES = re.compile(r"[ \t\r\n\f]+")
# Mailers pad a preview with these.
_INVISIBLE = re.compile("[\x01\u034f\u00ad\u200b\ufeff]|(?<![^ \u00a0])\u200c")
_MOST_SPAN = 1000
_MOST_DEPTH = 200
# Stands for the edge of a block. Several together make one line break.
_EDGE = "\x00"
_EDGES = re.compile(r"(?<! ) *+\n?\x00[ \x00]*+")
# Stands for room inside a line. With a mere space there, 2 and 450.00 would be one number.
_ROOM = "\x01"
_ROOM_IN_NUMBERS = re.compile(r"(?<=\d) *+\x01[ \x01]*+(?=\d)")
_ROOMS = re.compile(r"(?<! ) *+\x01[ \x01]*+")


def text_of(html: str, request: Request, pictures: Mapping[str, bytes] | None = None) -> str:
    """`pictures` are by their ids in the mail. One that is empty is read elsewhere."""
    tree = LexborHTMLParser(html)
    text = _lines(_Walk(tree, request, pictures or {}).text(tree.root, css.Look(), 0))
    return re.sub(r"\n{3,}", "\n\n", text)


def _lines(text: str) -> str:
    text = _EDGES.sub("\n", _ROOMS.sub(" ", _ROOM_IN_NUMBERS.sub("\t", text)))
    return "\n".join(line.rstrip(" \u00a0") for line in text.split("\n")).strip(" \n")


class _Walk:
    def __init__(self, tree: Any, request: Request, pictures: Mapping[str, bytes]) -> None:
        self._styles, self._request, self._pictures = css.Styles(tree), request, pictures
        self._length = 0
        # By the list: the number of its latest item.
        self._numbers: dict[int, int] = {}

    def text(self, node: Any, look: css.Look, depth: int) -> str:
        tag = node.tag
        if tag == "-text" or depth > _MOST_DEPTH:
            return self._words(node.text(separator=" " * (tag != "-text")), look)
        if not (shown := self._shown(node, look)):
            return ""
        attributes, style, look = shown
        display = style.get("display", "")
        if (text := self._special(node, attributes, look, depth)) is None:
            if tag == "table" or display in ("table", "inline-table"):
                return _EDGE + self._table(node, look, depth) + _EDGE
            is_shut = tag == "details" and "open" not in attributes
            children = (
                each
                for each in node.iter(include_text=True)
                if each.tag == "summary" or not is_shut
            )
            inner = [self.text(child, look, depth + 1) for child in children]
            if count := css.cells_in_a_row(style):
                boxes = [_lines(each) for each in inner if each not in ("", " ")]
                rows = (boxes[at : at + count] for at in range(0, len(boxes), count))
                text = "\n".join(filter(None, map(marks.row, rows)))
            else:
                text = _run_on(inner)
        text = _marked(text, tag, style)
        if tag == "li":
            text = self._bullet(node, attributes, style) + text.lstrip(" " + _EDGE)
        is_block = _BLOCKS.fullmatch(tag) and "inline" not in display
        if is_block or display in ("block", "flex", "grid", "table-row"):
            return _EDGE + text + _EDGE
        # Raised cents often have a margin.
        return _ROOM + text + _ROOM if tag != "sup" and css.stands_apart(style) else text

    def _shown(self, node: Any, look: css.Look) -> tuple[Any, css.Declared, css.Look] | None:
        if not node.tag or node.tag in _UNSHOWN or node.tag.startswith("-"):
            return None
        style = self._styles.of(node, attributes := node.attributes)
        if css.is_gone(style) or ("hidden" in attributes and "display" not in style):
            return None
        # In the mode in which most mail is shown, a table takes no size from around it.
        look = look._replace(is_tiny=False) if node.tag == "table" else look
        if node.tag == "a" and "href" in attributes:
            look = look._replace(ink=(0, 0, 0.9))
        return (
            attributes,
            style,
            look._replace(keeps_spaces=look.keeps_spaces or node.tag == "pre").inside(style),
        )

    def _words(self, text: str, look: css.Look) -> str:
        text = _INVISIBLE.sub("", text if look.keeps_spaces else _SPACES.sub(" ", text))
        if look.hides_text:
            return " " * bool(text)
        self._length += len(text.strip())
        self._request.check_length(self._length)
        return symbols.as_drawn(text, look.font)

    def _special(self, node: Any, attributes: Any, look: css.Look, depth: int) -> str | None:
        """The text of an element that is more than the texts inside it."""
        match node.tag:
            case "br":
                return "\n"
            case "img":
                return "" if look.is_invisible else self._picture(attributes)
            case "input":
                kind = (attributes.get("type") or "").lower()
                if kind in ("checkbox", "radio"):
                    return f" {marks.box('checked' in attributes)} "
                return (
                    "" if kind in ("hidden", "password") else f" {attributes.get('value') or ''} "
                )
            case "select":
                chosen = node.css("option[selected]") or node.css("option")[:1]
                return f" {', '.join(each.text(strip=True) for each in chosen)} "
            case "mfrac" | "msup" | "msub" if len(inner := list(node.iter())) == 2:
                one, other = (self.text(each, look, depth + 1).strip() for each in inner)
                if node.tag == "mfrac":
                    return f" {marks.fraction(one, other)}"
                return one + (marks.raised if node.tag == "msup" else marks.lowered)(other)
            case "msqrt":
                return f"√({''.join(self.text(each, look, depth + 1) for each in node.iter())})"
            case tag if tag in _EMBEDDED:
                return _EDGE + not_read(f"an embedded {tag}") + _EDGE
        return None

    def _picture(self, attributes: Any) -> str:
        source, said = attributes.get("src") or "", attributes.get("alt") or ""
        if any(
            re.fullmatch(r"\d(px)?", attributes.get(side) or "") for side in ("width", "height")
        ):
            return ""
        data = self._pictures.get(unquote(source.removeprefix("cid:")))
        if source.startswith("data:"):
            try:
                data = base64.b64decode(unquote(source.partition(",")[2]))
            except (binascii.Error, ValueError):
                data = None
        if data is None:
            text = not_read(f"a picture that is not in the file{f' ({said})' * bool(said)}")
        else:
            text = images.text_in(data, self._request) if data else ""
        return _EDGE + text + _EDGE if text else ""

    def _bullet(self, item: Any, attributes: Any, style: css.Declared) -> str:
        around = item.parent.attributes
        styles = {**self._styles.of(item.parent, around), **style}
        asked = " ".join(value for name, value in styles.items() if name.startswith("list-style"))
        if "none" in asked or item.parent.tag != "ol":
            return "- " * ("none" not in asked)
        kind = next(
            (v for name, v in _NUMBERINGS.items() if name in asked), around.get("type") or "1"
        )
        last = self._numbers.get(key := item.parent.mem_id, _number(around.get("start"), 1) - 1)
        self._numbers[key] = _number(attributes.get("value"), last + 1)
        return f"{marks.counted(self._numbers[key], kind[:1])}. "

    def _table(self, table: Any, look: css.Look, depth: int) -> str:
        lines: list[str | list[str]] = []
        # By column: for how many more rows a cell above covers it.
        covered = Counter[int]()
        for row, row_look, style in self._rows(table, look):
            if row.tag != "tr" and style.get("display") != "table-row":
                lines.append(_lines(self.text(row, look, depth + 1)))
                continue
            cells: list[str] = []
            for cell in row.iter():
                if not (shown := self._shown(cell, row_look)):
                    continue
                while covered[len(cells)]:
                    cells.append("")
                first, text = len(cells), _lines(self.text(cell, row_look, depth + 1))
                cells += [_marked(text, "", style), *[""] * (_span(shown[0].get("colspan")) - 1)]
                covered.update(
                    dict.fromkeys(range(first, len(cells)), _span(shown[0].get("rowspan")))
                )
            covered = Counter({column: rows - 1 for column, rows in covered.items() if rows > 1})
            lines.append(cells)
        # A cell may claim to span more columns than the table has.
        rows = [each for each in lines if isinstance(each, list)]
        width = max((at + 1 for row in rows for at, cell in enumerate(row) if cell), default=0)
        written = (
            each if isinstance(each, str) else marks.row((each + [""] * width)[:width])
            for each in lines
        )
        return "\n".join(filter(None, written))

    def _rows(self, table: Any, look: css.Look) -> Iterator[tuple[Any, css.Look, css.Declared]]:
        """Its rows and its caption, in the order in which they are shown."""
        for child in sorted(
            table.iter(), key=lambda each: {"caption": -2, "thead": -1, "tfoot": 1}.get(each.tag, 0)
        ):
            if not (shown := self._shown(child, look)):
                continue
            if child.tag in ("thead", "tbody", "tfoot"):
                yield from self._rows(child, shown[2])
            else:
                yield child, shown[2], shown[1]


def _run_on(texts: list[str]) -> str:
    """Spaces on both sides of a tag are one."""
    joined: list[str] = []
    for text in texts:
        if text := text.lstrip(" ") if joined and joined[-1].endswith((" ", "\n")) else text:
            joined.append(text)
    return "".join(joined)


def _marked(text: str, tag: str, style: css.Declared) -> str:
    height = style.get("vertical-align", "")
    is_lifted = style.get("position") == "relative" and style.get("top", "").startswith("-")
    is_high = is_lifted or "top" in height or bool(re.match(r"0*\.?0*[1-9]", height))
    is_small = tag == "small" or (tag == "span" and "font-size" in style)
    if tag == "sup" or height == "super" or (is_high and is_small and len(text) < 3):
        text = marks.raised(text)
    elif tag == "sub" or height == "sub":
        text = marks.lowered(text)
    lines = style.get("text-decoration-line") or style.get("text-decoration", "")
    if "line-through" in lines or (tag in ("s", "del", "strike") and not lines):
        text = _EDGE.join(map(marks.struck, text.split(_EDGE)))
    return text


def _number(text: str | None, default: int) -> int:
    found = re.match(r"\s*([0-9]{1,9})", text or "")
    return int(found[1]) if found else default


def _span(text: str | None) -> int:
    return min(max(_number(text, 1), 1), _MOST_SPAN)
