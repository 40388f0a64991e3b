"""DOCX: headers, body, tables, text boxes, notes and footers. It runs in the reading process."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE as RELATION
from docx.oxml import parse_xml

from redraft.correction.layout import Page
from redraft.readers import kinds

_MAX_UNPACKED_BYTES = 500 * 2**20
# `Fallback` repeats a text box for older versions of Word.
_UNSHOWN = ("del", "moveFrom", "Fallback", "pPr", "rPr")
_HIDDEN = "*[local-name()='rPr']/*[local-name()='vanish'][not(@*[.='0' or .='false'])]"
_SIGNS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}


def read(data: bytes) -> Iterator[Page]:
    """One page, since only Word knows where its pages break. Tracked changes count as accepted."""
    if (
        sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist())
        > _MAX_UNPACKED_BYTES
    ):
        raise kinds.TooLarge(f"the DOCX unpacks to over {_MAX_UNPACKED_BYTES // 2**20} MB")
    document = docx.Document(io.BytesIO(data))

    def beside(*relations: str) -> list[str]:
        parts = [
            each.target_part for each in document.part.rels.values() if each.reltype in relations
        ]
        return list(dict.fromkeys(_text(parse_xml(part.blob)).strip() for part in parts))

    body = _text(document.element.body).strip()
    texts = [
        *beside(RELATION.HEADER),
        body,
        *beside(RELATION.FOOTNOTES, RELATION.ENDNOTES, RELATION.FOOTER),
    ]
    yield Page("\n\n".join(filter(None, texts)))


def _text(element: Any) -> str:
    # python-docx's own text leaves out content controls, text boxes and tracked insertions.
    name = str(element.tag).rpartition("}")[2]
    if name in _UNSHOWN or (name == "r" and element.xpath(_HIDDEN)):
        return ""
    if name == "t":
        return str(element.text or "")
    inner = _SIGNS.get(name, "") + "".join(map(_text, element))
    if name == "tc":
        return inner.strip().replace("\n", " ") + "\t"
    return inner.removesuffix("\t") + "\n" if name in ("p", "tr") else inner
