"""A PDF's pages, and then its form's data and the files that it carries."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw

from redraft.correction.layout import Page
from redraft.correction.unread import not_read
from redraft.readers import images, kinds, marks
from redraft.readers.attached import Attached
from redraft.readers.lines import Writer
from redraft.readers.pdf.page import PageReader
from redraft.readers.request import Request

_NOT_SHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_MARKS = (raw.FPDF_ANNOT_STRIKEOUT, raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_SQUARE)


def read(data: bytes, request: Request) -> Iterator[Page | Attached]:
    try:
        pdf = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise kinds.Unreadable("the PDF is encrypted: send it without its password") from None
        raise kinds.Unreadable("the PDF is broken or cut short") from None
    with pdf:
        request.count_pages(len(pdf))
        pdf.init_forms()
        writer, notes = Writer(), _Annotations(pdf.formenv, request)
        for index in () if request.only_counts else range(len(pdf)):
            page, comments = pdf[index], []
            if raw.FPDFPage_GetAnnotCount(page):
                comments = notes.comments_of(page)
                # What was typed into a form is no part of the page until it is flattened.
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
                page.close()
                page = pdf[index]
            read = Page("")
            if request.wants_text:
                read = PageReader(page, index + 1, request).read(writer, comments)
            if request.wants_images:
                picture = page.render(scale=images.SHOWN_SIDE / max(page.get_size())).to_pil()
                read = read._replace(image=images.shown(picture))
            yield read
            page.close()
        is_xfa = pdf.get_formtype() in (raw.FORMTYPE_XFA_FULL, raw.FORMTYPE_XFA_FOREGROUND)
        if is_xfa and not (notes.has_fields and pdf.get_formtype() != raw.FORMTYPE_XFA_FULL):
            yield Page(not_read("the pages of an XFA form, which only Adobe's viewer draws"))
            yield from _form_data(pdf)
        yield from notes.files
        for at in range(pdf.count_attachments()):
            yield _attached(raw.FPDFDoc_GetAttachment(pdf, at), request)


class _Annotations:
    def __init__(self, form: Any, request: Request) -> None:
        self._form, self._request = form, request
        self.files: list[Attached] = []
        self.has_fields = False

    def comments_of(self, page: Any) -> list[str]:
        comments, has_marks = [], False
        for at in range(raw.FPDFPage_GetAnnotCount(page)):
            note = raw.FPDFPage_GetAnnot(page, at)
            kind = raw.FPDFAnnot_GetSubtype(note)
            if kind == raw.FPDF_ANNOT_WIDGET:
                self.has_fields = True
                comments += self._choice(note)
            elif kind == raw.FPDF_ANNOT_FILEATTACHMENT:
                if file := raw.FPDFAnnot_GetFileAttachment(note):
                    self.files.append(_attached(file, self._request))
            elif _is_a_comment(note, kind):
                text = _string(raw.FPDFAnnot_GetStringValue, note, b"Contents")
                comments += [marks.comment(text)] * bool(text.strip())
            if kind in (raw.FPDF_ANNOT_TEXT, raw.FPDF_ANNOT_FILEATTACHMENT):
                # Its icon would be taken for a ticked box.
                raw.FPDFAnnot_SetFlags(note, raw.FPDF_ANNOT_FLAG_HIDDEN)
            has_marks |= kind in _MARKS
            raw.FPDFPage_CloseAnnot(note)
        if has_marks:
            # A mark may come with no drawing of itself. PDFium makes one when it first shows it.
            page.render(scale=8 / max(page.get_size()))
        return comments

    def _choice(self, field: Any) -> list[str]:
        """A list shows its choice by a colour, and a box may come with no drawing of itself."""
        if not self._form or raw.FPDFAnnot_GetFlags(field) & _NOT_SHOWN:
            return []
        is_list = raw.FPDFAnnot_GetFormFieldType(self._form, field) == raw.FPDF_FORMFIELD_LISTBOX
        is_ticked = raw.FPDFAnnot_IsChecked(self._form, field)
        if not (is_list or (is_ticked and not raw.FPDFAnnot_HasKey(field, b"AP"))):
            return []
        name = _string(raw.FPDFAnnot_GetFormFieldName, self._form, field)
        value = _string(raw.FPDFAnnot_GetFormFieldValue, self._form, field)
        return [f"[chosen for {name}: {value}]"] * bool(value)


def _is_a_comment(note: Any, kind: int) -> bool:
    is_drawn = kind == raw.FPDF_ANNOT_FREETEXT and raw.FPDFAnnot_HasKey(note, b"AP")
    has_none = kind in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
    return not (is_drawn or has_none or raw.FPDFAnnot_GetFlags(note) & _NOT_SHOWN)


def _form_data(pdf: Any) -> Iterator[Attached]:
    for at in range(raw.FPDF_GetXFAPacketCount(pdf)):
        name = ctypes.create_string_buffer(100)
        raw.FPDF_GetXFAPacketName(pdf, at, name, len(name))
        if name.value == b"datasets":
            yield Attached(
                "the form's data", _bytes(raw.FPDF_GetXFAPacketContent, pdf, at), "text/xml"
            )


def _attached(file: Any, request: Request) -> Attached:
    data = _bytes(raw.FPDFAttachment_GetFile, file, count=request.count_unpacked)
    return Attached(_string(raw.FPDFAttachment_GetName, file), data, is_aside=True)


def _bytes(get: Any, *of: Any, count: Callable[[int], object] = int) -> bytes:
    size = ctypes.c_ulong()
    get(*of, None, 0, size)
    count(size.value)
    data = ctypes.create_string_buffer(size.value)
    get(*of, data, size.value, size)
    return data.raw


def _string(get: Any, *of: Any) -> str:
    text = ctypes.create_string_buffer(size := get(*of, None, 0))
    get(*of, ctypes.cast(text, ctypes.POINTER(ctypes.c_ushort)), size)
    return text.raw.decode("utf-16-le", "replace").rstrip("\0")
