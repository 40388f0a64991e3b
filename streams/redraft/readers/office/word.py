"""DOCX: headers, body, tables, text boxes, notes, comments and footers."""

import email
import email.policy
import itertools
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from lxml import etree

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import html, images, marks, symbols
from redraft.readers.attached import Attached
from redraft.readers.office import equations
from redraft.readers.office.styles import (
    Numbering,
    Properties,
    Styles,
    attributes,
    count,
    is_on,
    properties,
    value,
)
from redraft.readers.request import Request
from redraft.readers.xml import SAFE, name_of

# `Fallback` repeats a text box for older versions of Word.
_UNSHOWN = {"del", "moveFrom", "Fallback", "pPr", "rPr", "sectPr", "sdtPr", "instrText", "rt"}
_SIGNS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_OTHER_THINGS = {
    "chart": "a chart",
    "relIds": "a diagram",
    "OLEObject": "an embedded file",
    "contentPart": "handwriting",
}
_NOTES = {"footnote": "1", "endnote": "i"}
_MARKERS = {"black": "000000", "white": "FFFFFF"}
_MOST_SPAN = 100


class _Around(NamedTuple):
    # The properties that the paragraph's style gives its runs.
    run: Properties
    # The colour behind the text. None where that is not known, as in a shape.
    paper: str | None


def read(archive: zipfile.ZipFile, request: Request) -> Iterator[Page]:
    """One page, since only Word knows where its pages break. Tracked changes count as accepted."""
    request.count_pages(1)
    if not request.only_counts:
        yield Page(_Document(archive, request).text() if request.wants_text else "")


class _Document:
    def __init__(self, archive: zipfile.ZipFile, request: Request) -> None:
        self._archive, self._request, self._length = archive, request, 0
        self._main = min(n for n in archive.namelist() if re.fullmatch(r"word/document\d*\.xml", n))
        self._links = self._own_links = self._links_of(self._main)
        self._styles = Styles(self._root("styles"))
        self._numbering = Numbering(self._root("numbering"))
        # By the kind and the id of each note that the text refers to: its mark.
        self._marks: dict[str, dict[str, str]] = {kind: {} for kind in _NOTES}
        # A floating shape may lie behind any text that follows it, or behind all from a header.
        headers = (archive.read(path) for kind, path in self._links.values() if kind == "header")
        has_shapes = any(re.search(rb":(anchor|pict)[ >]", each) for each in headers)
        self._paper: str | None = None if has_shapes else "FFFFFF"

    def text(self) -> str:
        blocks: list[str] = []
        sections: list[tuple[str, str]] = []
        with self._archive.open(self._main) as file:
            # Read as it is unpacked, so that a text that is too long is refused at once.
            wanted = (
                "{*}t",
                "{*}p",
                "{*}sectPr",
                "{*}background",
                "{*}anchor",
                "{*}pict",
                "{*}body",
            )
            for _, element in etree.iterparse(file, tag=wanted, **SAFE):
                name = name_of(element)
                if name == "t":
                    self._length += len(element.text or "")
                    self._request.check_length(self._length)
                elif name == "sectPr":
                    sections += self._shown_margins(element)
                elif name == "background":
                    self._paper = self._paper and attributes(element).get("color")
                elif name in ("anchor", "pict"):
                    self._paper = None
                elif name == "body" or name_of(element.getparent()) == "body":
                    body = element if name == "body" else element.getparent()
                    done = (
                        list(body)
                        if name == "body"
                        else [*element.itersiblings(preceding=True)][::-1]
                    )
                    blocks += [self._text(each, _Around({}, self._paper)) for each in done]
                    del body[: len(done)]
        margins = {
            kind: [self._part(id) for own, id in dict.fromkeys(sections) if own == kind]
            for kind in ("header", "footer")
        }
        texts = [*margins["header"], "".join(blocks), *self._notes(), *margins["footer"]]
        return "\n\n".join(dict.fromkeys(text.strip(" \n") for text in texts if text.strip()))

    def _shown_margins(self, section: Any) -> Iterator[tuple[str, str]]:
        """A section keeps its first page's header, even after that has been turned off."""
        has_even = is_on(properties(self._root("settings")), "evenAndOddHeaders")
        is_shown = {"first": is_on(properties(section), "titlePg"), "even": has_even}
        for each in section:
            own = attributes(each)
            if name_of(each).endswith("Reference") and is_shown.get(own.get("type", ""), True):
                yield name_of(each).removesuffix("Reference"), own.get("id", "")

    def _notes(self) -> Iterator[str]:
        for kind in (*_NOTES, "comment"):
            root, lines = self._root(f"{kind}s"), []
            self._links = self._links_of(self._path(f"{kind}s"))
            for note in () if root is None else root:
                own, text = attributes(note), self._text(note, _Around({}, self._paper)).strip()
                if text and kind == "comment":
                    lines.append(marks.comment(text))
                elif text:
                    lines.append(f"{self._marks[kind].get(own.get('id', ''), '')} {text}".strip())
            yield "\n".join(lines)

    def _part(self, id: str) -> str:
        _, path = self._own_links.get(id, ("", ""))
        self._links, root = self._links_of(path), self._parsed(path)
        return "" if root is None else self._text(root, _Around({}, self._paper))

    def _text(self, element: Any, around: _Around) -> str:
        match name := name_of(element):
            case "t":
                return str(element.text or "")
            case "p":
                return self._paragraph(element, around)
            case "r":
                return self._runs([element], around)
            case "tbl":
                return self._table(element, around)
            case "sym":
                own = attributes(element)
                return symbols.as_drawn(chr(int(own.get("char", "FFFD"), 16)), own.get("font", ""))
            case "ffData":
                return _form_field(element)
            case "footnoteReference" | "endnoteReference":
                known = self._marks[kind := name.removesuffix("Reference")]
                mark = marks.raised(marks.counted(len(known) + 1, _NOTES[kind]))
                return known.setdefault(attributes(element).get("id", ""), mark)
            case "blip" | "imagedata":
                own = attributes(element)
                data = self._linked(own.get("embed") or own.get("id", "")).data
                text = images.text_in(data, self._request)
                return f"\n{text}\n" if text else ""
            case "altChunk":
                return self._inserted(self._linked(attributes(element).get("id", ""))) + "\n"
            case "txbxContent":
                return "\n" + self._inside(element, _Around({}, None))
            case "textpath":
                return attributes(element).get("string", "")
            case _ if name in _UNSHOWN:
                return ""
            case _ if name in _OTHER_THINGS:
                return not_read(_OTHER_THINGS[name])
            case _ if name in equations.PARTS and "/math" in element.tag:
                return equations.text_of(element, lambda each: self._inside(each, around))
        return _SIGNS.get(name, "") + self._inside(element, around)

    def _inside(self, element: Any, around: _Around) -> str:
        return "".join(
            self._runs(list(group), around)
            if is_run
            else "".join(self._text(each, around) for each in group)
            for is_run, group in itertools.groupby(element, lambda each: name_of(each) == "r")
        )

    def _paragraph(self, paragraph: Any, around: _Around) -> str:
        own = properties(paragraph.find("{*}pPr"))
        style = value(own, "pStyle")
        own = self._styles.of(style, "pPr") | own
        paper = None if "framePr" in own else _paper(own, around.paper)
        text = self._inside(paragraph, _Around(self._styles.of(style, "rPr"), paper))
        end = properties(paragraph.find("{*}pPr/{*}rPr"))
        if not text and ("del" in end or is_on(end, "vanish")):
            return ""
        return self._numbering.label(own) + (text.strip("\n") if text.strip() else "") + "\n"

    def _runs(self, runs: list[Any], around: _Around) -> str:
        """Word cuts a text into runs at will, so those that look alike are marked as one."""
        looks = [(self._look(run, around), run) for run in runs]
        texts = []
        for (is_seen, is_struck, height, font), group in itertools.groupby(
            looks, lambda each: each[0]
        ):
            if not is_seen:
                continue
            text = "".join(
                symbols.as_drawn(child.text or "", font)
                if name_of(child) == "t"
                else self._text(child, around)
                for _, run in group
                for child in run
            )
            text = marks.raised(text) if height > 0 else marks.lowered(text) if height < 0 else text
            texts.append(marks.struck(text) if is_struck else text)
        return "".join(texts)

    def _look(self, run: Any, around: _Around) -> tuple[bool, bool, int, str]:
        """Whether it is seen and whether struck, how it is raised or lowered, and its font."""
        own = properties(run.find("{*}rPr"))
        own = around.run | self._styles.of(value(own, "rStyle"), "rPr") | own
        marker = value(own, "highlight", "none")
        paper = _paper(own, around.paper) if marker == "none" else _MARKERS.get(marker)
        # Word shows an automatic colour as white on dark shading, but not under a highlight.
        ink = value(own, "color", "auto").upper()
        ink = "000000" if ink == "AUTO" and marker != "none" else ink
        is_faint = ink == paper or count(own, "sz", 20) <= 2
        is_seen = not (is_on(own, "vanish") or (is_faint and run.find("{*}t") is not None))
        # A whole line may be shifted, which raises nothing in it.
        lift = count(own, "position") * (len("".join(run.itertext())) < 3)
        height = {"superscript": 1, "subscript": -1}.get(
            value(own, "vertAlign"), (lift > 3) - (lift < -3)
        )
        is_struck = is_on(own, "strike") or is_on(own, "dstrike")
        return is_seen, is_struck, height, own.get("rFonts", {}).get("ascii", "")

    def _table(self, table: Any, around: _Around) -> str:
        own = properties(table.find("{*}tblPr"))
        is_shaded = self._styles.may_shade(value(own, "tblStyle"))
        around = around._replace(paper=None if is_shaded else _paper(own, around.paper))
        rows = []
        for row in _below(table, "tr"):
            own = properties(row.find("{*}trPr"))
            if "del" in own or is_on(own, "hidden"):
                continue
            cells = [""] * min(count(own, "gridBefore"), _MOST_SPAN)
            for cell in _below(row, "tc"):
                own = properties(cell.find("{*}tcPr"))
                is_covered = any(
                    value(own, name) != "restart" for name in ("vMerge", "hMerge") if name in own
                )
                text = (
                    ""
                    if is_covered
                    else self._inside(cell, around._replace(paper=_paper(own, around.paper)))
                )
                # A tab that is typed inside a cell would start another.
                cells.append(text if cell.find("{*}tbl") is not None else text.replace("\t", "\n"))
                cells += [""] * (min(count(own, "gridSpan", 1), _MOST_SPAN) - 1)
            rows.append(cells)
        width = max(map(len, rows), default=0)
        lines = (marks.row(cells + [""] * (width - len(cells))) for cells in rows)
        return "".join(line + "\n" for line in lines if line)

    def _inserted(self, file: Attached) -> str:
        """A file that Word turns into paragraphs when it opens the document."""
        if file.name.endswith((".mht", ".mhtml")):
            message: Any = email.message_from_bytes(file.data, policy=email.policy.default)
            if body := message.get_body():
                file = Attached(
                    "",
                    body.get_payload(decode=True),
                    body.get_content_type(),
                    body.get_content_charset(),
                )
        if file.form_of_text == "html" or file.name.endswith(".xhtml"):
            return html.text_of(file.text(), self._request)
        return file.text() if file.form_of_text == "plain" else not_read("an inserted file")

    def _linked(self, id: str) -> Attached:
        _, path = self._links.get(id, ("", ""))
        return Attached(path, self._archive.read(path) if path in self._archive.NameToInfo else b"")

    def _links_of(self, part: str) -> dict[str, tuple[str, str]]:
        """By id: the kind of each part that this one refers to, and its path."""
        folder, name = posixpath.split(part)
        root = self._parsed(f"{folder}/_rels/{name}.rels")
        return {
            each.get("Id"): (
                each.get("Type", "").rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, each.get("Target", ""))).lstrip("/"),
            )
            for each in (() if root is None else root)
        }

    def _path(self, kind: str) -> str:
        return next((path for own, path in self._own_links.values() if own == kind), "")

    def _root(self, kind: str) -> Any:
        return self._parsed(self._path(kind))

    def _parsed(self, path: str) -> Any:
        if path not in self._archive.NameToInfo:
            return None
        return etree.fromstring(self._archive.read(path), etree.XMLParser(**SAFE))


def _below(element: Any, name: str) -> Iterator[Any]:
    """A content control may stand between a table and its rows, or a row and its cells."""
    for child in element:
        if name_of(child) == name:
            yield child
        elif name_of(child) in ("sdt", "sdtContent", "customXml", "ins"):
            yield from _below(child, name)


def _paper(own: Properties, around: str | None) -> str | None:
    shading = own.get("shd", {})
    if shading.get("val", "clear") not in ("clear", "nil"):
        return None
    return around if shading.get("fill", "auto") == "auto" else shading["fill"].upper()


def _form_field(data: Any) -> str:
    """A box or a list of Word's older forms. What is typed into one is ordinary text."""
    if (box := data.find("{*}checkBox")) is not None:
        own = properties(box)
        return marks.box(is_on(own, "checked" if "checked" in own else "default"))
    if (choices := data.find("{*}ddList")) is not None:
        own = properties(choices)
        entries = [attributes(each).get("val", "") for each in choices.iterfind("{*}listEntry")]
        at = count(own, "result", count(own, "default"))
        return "".join(entries[at : at + 1])
    return ""
