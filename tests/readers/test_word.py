"""A DOCX's text is what Word shows."""

import io

import docx
import pytest
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import RGBColor

from reading import answer, cells, grounds, text_of, unread
from redraft.readers import kinds
from samples import saved, written


def word(*blocks, change=lambda document: None):
    document = docx.Document()
    for block in list(
        parse_xml(f"<w:body {nsdecls('w', 'm', 'r', 'c')}>{''.join(blocks)}</w:body>")
    ):
        document.element.body.sectPr.addprevious(block)
    change(document)
    document.save(file := io.BytesIO())
    return file.getvalue()


def run(text, look=""):
    return f"<w:r><w:rPr>{look}</w:rPr><w:t xml:space='preserve'>{text}</w:t></w:r>"


def line(*runs):
    return f"<w:p>{''.join(runs)}</w:p>"


def test_merged_cells_keep_a_credit_under_credit(office):
    def change(document):
        table = document.add_table(4, 4)
        for at, text in enumerate(["Date", "Text", "Debit", "Credit"]):
            table.cell(0, at).text = text
        table.cell(1, 0).merge(table.cell(1, 1)).text = "Carried"
        table.cell(2, 0).merge(table.cell(3, 0)).text = "1 May"
        table.cell(1, 3).text, table.cell(2, 2).text, table.cell(3, 3).text = "7.00", "5.00", "9.00"

    rows = [["Carried", "", "", "7.00"], ["1 May", "", "5.00", ""], ["", "", "", "9.00"]]
    file = word(change=change)
    assert cells(text_of(file))[1:] == cells(text_of(office("docx", "a.docx", file)))[1:] == rows


def test_raised_struck_and_symbols_are_kept_apart():
    up, symbol = (
        "<w:vertAlign w:val='superscript'/>",
        "<w:r><w:sym w:font='Symbol' w:char='F06D'/></w:r>",
    )
    three, four = (f"<m:r><m:t>{digit}</m:t></m:r>" for digit in "34")
    text = text_of(
        word(
            line(run("17"), run("5", up), run("0", up)),
            line(
                run("1"),
                f"<m:oMath><m:f><m:num>{three}</m:num><m:den>{four}</m:den></m:f></m:oMath>",
            ),
            line(f"<m:oMath><m:sSup><m:e>{three}</m:e><m:sup>{four}</m:sup></m:sSup></m:oMath>"),
            line(
                run("20 "),
                symbol,
                run("g, 30 "),
                run("m", "<w:rFonts w:ascii='Symbol'/>"),
                run("g"),
            ),
            line(run("14", "<w:strike/>"), run("28", "<w:strike w:val='0'/>")),
        )
    )
    assert text.split("\n") == ["17⁵⁰", "1 3/4", "3⁴", "20 µg, 30 µg", "[struck out: 14]28"]
    assert [grounds(each, text) for each in (1750, 34, "20 g", "30 mg", 1428)] == [False] * 5
    assert grounds(28, text)


def test_a_file_that_libreoffice_saved_has_its_numbers_notes_and_comments(office):
    spaces = " ".join(
        f"xmlns:{name}='urn:oasis:names:tc:opendocument:xmlns:{name}:1.0'"
        for name in ("office", "text", "style")
    )
    levels = "".join(
        f"<text:list-level-style-number text:level='{n}' style:num-format='1' "
        f"text:display-levels='{n}' text:start-value='{start}'/>"
        for n, start in ((1, 4), (2, 1))
    )
    note = "<text:note text:note-class='footnote'>"
    note += "<text:note-body><text:p>Net</text:p></text:note-body></text:note>"
    comment = "<office:annotation><text:p>Too dear</text:p></office:annotation>"
    clauses = "".join(
        f"<text:list-item><text:p>{each}</text:p></text:list-item>"
        for each in ("Term", f"Fee 1200{note}{comment}")
    )
    file = f"""<?xml version="1.0" encoding="UTF-8"?>
    <office:document {spaces} office:mimetype="application/vnd.oasis.opendocument.text">
    <office:automatic-styles>
    <text:list-style style:name='L'>{levels}</text:list-style></office:automatic-styles>
    <office:body><office:text><text:list text:style-name='L'><text:list-item><text:p>Pay</text:p>
    <text:list>{clauses}</text:list></text:list-item></text:list>
    </office:text></office:body></office:document>"""
    text = text_of(office("docx", "a.fodt", file.encode()))
    assert text == "4 Pay\n4.1 Term\n4.2 Fee 1200¹\n\n¹ Net\n\n[comment: Too dear]"


def test_a_style_numbers_its_paragraphs():
    def change(document):
        for text in ("Term", "Fee"):
            document.add_paragraph(text, "List Number")
        document.add_paragraph("Nails", "List Bullet")

    assert text_of(word(change=change)) == "1. Term\n2. Fee\n- Nails"


def test_boxes_and_lists_of_a_form_tell_yes_from_no():
    def field(data):
        return (
            f"<w:r><w:fldChar w:fldCharType='begin'><w:ffData>{data}</w:ffData></w:fldChar></w:r>"
        )

    entries = "<w:listEntry w:val='No'/><w:listEntry w:val='Yes'/>"
    signs = [
        field("<w:checkBox><w:default w:val='0'/><w:checked/></w:checkBox>"),
        field("<w:checkBox><w:default w:val='1'/><w:checked w:val='0'/></w:checkBox>"),
        field(f"<w:ddList><w:result w:val='1'/>{entries}</w:ddList>"),
        field(f"<w:ddList>{entries}</w:ddList>"),
        "<w:r><w:sym w:font='Wingdings' w:char='F0FE'/></w:r>",
        run("\uf0a8", "<w:rFonts w:ascii='Wingdings'/>"),
    ]
    assert text_of(word(*map(line, signs))).split() == ["☒", "☐", "Yes", "No", "☑", "☐"]


def test_what_cannot_be_seen_is_not_read():
    def change(document):
        document.styles["Strong"].font.hidden = True
        paragraph = document.add_paragraph("Total")
        paragraph.add_run(" by style", "Strong")
        paragraph.add_run(" in white").font.color.rgb = RGBColor(255, 255, 255)
        document.sections[0].first_page_header.paragraphs[0].text = "Turned off"

    on_blue = run("On blue", "<w:color w:val='FFFFFF'/><w:shd w:val='clear' w:fill='000080'/>")
    assert text_of(word(line(on_blue), change=change)) == "On blue\nTotal"


def test_a_picture_is_read_or_said_not_to_be(monkeypatch):
    file = word(
        change=lambda each: each.add_picture(io.BytesIO(saved(written("Total 84.20"), "PNG")))
    )
    assert text_of(file) == "Total 84.20"
    monkeypatch.setattr(kinds, "has", lambda extra: extra != "ocr")
    assert "redraft[ocr]" in answer(file)["error"]


@pytest.mark.parametrize(
    ("ending", "data", "text"),
    [
        ("html", b"<p>Total <s>1</s>2", "Total [struck out: 1]2"),
        ("rtf", b"{\\rtf1 a}", "[not read: an inserted file]"),
    ],
)
def test_an_inserted_file_is_read_or_said_not_to_be(ending, data, text):
    def change(document):
        part = Part(PackURI(f"/word/chunk.{ending}"), f"text/{ending}", data, document.part.package)
        id = document.part.relate_to(part, RELATIONSHIP_TYPE.A_F_CHUNK)
        chunk = parse_xml(f"<w:altChunk {nsdecls('w', 'r')} r:id='{id}'/>")
        document.element.body.sectPr.addprevious(chunk)

    assert text_of(word(line(run("Order")), change=change)) == f"Order\n{text}"


def test_a_chart_is_said_not_to_be_read():
    assert unread(word(line(run("Sales"), "<w:r><w:drawing><c:chart/></w:drawing></w:r>"))) == [
        "a chart"
    ]


def test_a_tab_inside_a_cell_joins_no_numbers():
    def change(document):
        own = document.add_table(1, 2, "Table Grid").rows[0].cells
        own[0].text, own[1].text = "Bolts", "2\t450.00"
        own[0].paragraphs[0].add_run(" in white").font.color.rgb = RGBColor(255, 255, 255)

    assert (text := text_of(word(change=change))) == "Bolts\t2; 450.00"
    assert not grounds(2450, text)


def test_white_text_is_read_where_a_shape_may_lie_behind_it():
    shape, title = "<w:r><w:pict/></w:r>", run("Invoice", "<w:color w:val='FFFFFF'/>")
    blacked = run("9", "<w:highlight w:val='black'/>")
    shifted = run(" 1,250.00", "<w:position w:val='8'/>")
    assert text_of(word(line(shape), line(title, blacked, shifted))) == "Invoice 1,250.00"
