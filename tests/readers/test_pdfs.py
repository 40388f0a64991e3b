"""A PDF's text is what its pages show."""

import pytest

from reading import answer, cells, grounds, text_of, unread
from redraft.readers import kinds
from samples import INVOICE, INVOICE_TEXT, pdf, pdf_with_picture, picture, shown, stream, written

STATEMENT = """<table style="width: 100%; text-align: left">
<tr><th>Date<th>Text<th>Debit<th>Credit<th>Balance
<tr><td>1 May<td>Rent<td align=right>500.00<td><td align=right>1,500.00
<tr><td>2 May<td>Wages<td><td align=right>500.00<td align=right>2,000.00
<tr><td colspan=3>Carried forward<td align=right>77.00<td></table>"""
ROWS = [
    ["Date", "Text", "Debit", "Credit", "Balance"],
    ["1 May", "Rent", "500.00", "", "1,500.00"],
    ["2 May", "Wages", "", "500.00", "2,000.00"],
    ["Carried forward", "", "", "77.00", ""],
]
WHITE_BOX = "1 g 150 690 200 25 re f 0 g"


def printed(page, html):
    page.set_content(f"<body style='font-family: DejaVu Sans'>{html}")
    return page.pdf(print_background=True)


@pytest.mark.parametrize(
    "style", ["", "td, th {border: 1px solid}", "table {width: auto !important}"]
)
def test_a_debit_and_a_credit_keep_their_columns_as_chromium_prints_them(page, style):
    assert cells(text_of(printed(page, f"<style>{style}</style>{STATEMENT}"))) == ROWS


def test_a_debit_and_a_credit_keep_their_columns_as_libreoffice_saves_them(office):
    html = STATEMENT.replace("<table", "<table width=100% border=1 cellpadding=4").replace(
        "<th>", "<th align=left>"
    )
    assert cells(text_of(office("pdf:writer_web_pdf_Export", "a.html", html.encode()))) == ROWS


def test_a_table_keeps_its_columns_on_a_page_that_has_no_heading():
    heading = [(72, 700, "Text"), (250, 700, "Debit"), (350, 700, "Credit"), (450, 700, "Balance")]
    first = [*heading, (72, 680, "Rent"), (250, 680, "5.00"), (450, 680, "10.00")]
    second = [(72, 780, "Wages"), (350, 780, "7.00"), (450, 780, "17.00")]
    assert cells(text_of(pdf(first, second)))[-1] == ["Wages", "", "7.00", "17.00"]


def test_raised_digits_and_fractions_are_kept_apart(page):
    fraction = "<math><mfrac><mn>3</mn><mn>4</mn></mfrac></math>"
    cents = "<span style='font-size: 16px; vertical-align: 18px'>50</span>"
    price = f"<b style='font-size: 40px'>17{cents}</b>"
    html = (
        f"<p>Price {price}<p>Fee 1,200<sup>1</sup> for 10<sup>6</sup> parts<p>Add 1{fraction} cups"
    )
    text = text_of(printed(page, html))
    assert text == "Price 17⁵⁰\nFee 1,200¹ for 10⁶ parts\nAdd 1 3/4 cups"
    assert [grounds(each, text) for each in (1750, 12001, 106, 34, 134)] == [False] * 5
    assert [grounds(each, text) for each in (17.5, 1200)] == [True] * 2


def test_digits_that_are_raised_in_the_same_size_are_kept_apart():
    assert text_of(pdf(["BT/F 12 Tf 72 700 Td(Price 17)Tj 5 Ts(50)Tj ET"])) == "Price 17⁵⁰"


def test_struck_text_is_marked_and_underlined_text_is_not(page):
    html = "<p>Pay in <s>30</s>60 <u>days</u>, <s>or at once</s>.<hr>"
    text = text_of(printed(page, html))
    assert text == "Pay in [struck out: 30] 60 days, [struck out: or at once] ."


def test_a_stroke_and_a_note_of_a_reviewer_are_read():
    stroke = "/StrikeOut/Rect[72 697 86 711]/QuadPoints[72 711 86 711 72 697 86 697]/C[1 0 0]"
    notes = (
        f"/Annots[<</Subtype{stroke}>><</Subtype/Text/Rect[200 700 220 720]/Contents(Make it 60)>>]"
    )
    text = text_of(pdf([(72, 700, "30 days")], extra=notes))
    assert text == "[struck out: 30] days\n[comment: Make it 60]"


@pytest.mark.parametrize(
    ("drawn", "options"),
    [
        ([(160, 700, "999.00"), WHITE_BOX], {}),
        (["1 g", (160, 700, "999.00"), "0 g"], {}),
        (["q 3 Tr", (160, 700, "999.00"), "Q"], {}),
        (["q 0 0 9 9 re W n", (160, 700, "999.00"), "Q"], {}),
        ([(160, 700, "999.00"), "150 690 200 25 re f"], {}),
        ([(160, 100, "999.00")], {"extra": "/CropBox[0 400 595 842]"}),
        ([(700, 700, "999.00")], {}),
        (["q/G gs", (160, 700, "999.00"), "Q"], {"resources": "/ExtGState<</G<</ca 0>>>>"}),
        (
            ["/OC/L BDC", (160, 700, "999.00"), "EMC"],
            {
                "resources": "/Properties<</L 6 0 R>>",
                "catalog": "/OCProperties<</OCGs[6 0 R]/D<</OFF[6 0 R]>>>>",
                "more": ["<</Type/OCG/Name(L)>>"],
            },
        ),
    ],
    ids=[
        "covered",
        "white",
        "invisible",
        "clipped",
        "blacked",
        "cropped",
        "beside",
        "clear",
        "off",
    ],
)
def test_what_cannot_be_seen_is_not_read(drawn, options):
    assert text_of(pdf([*drawn, (72, 700, "Total")], **options)) == "Total"


@pytest.mark.parametrize("old", ["100.00", "900.10", "1,234,567.00", "9"])
def test_a_new_total_over_a_covered_one_is_read_alone_and_whole(old):
    page = [(72, 700, "Total"), (160, 700, old), WHITE_BOX, (160, 700, "900.00")]
    assert text_of(pdf(page)) == "Total\t900.00"


def test_faint_or_coloured_text_is_still_seen():
    same_grey = ["0 .51 0 rg 60 690 200 25 re f 1 0 0 rg", (72, 700, "Red on green")]
    assert (
        text_of(pdf([*same_grey, "0.9 g", (72, 600, "Pale, i.e. - grey")]))
        == "Red on green\nPale, i.e. - grey"
    )


def test_a_word_that_its_cell_cuts_off_is_read_whole():
    assert (
        text_of(pdf(["q 60 690 50 25 re W n", (72, 700, "12,345,678 more"), "Q"])) == "12,345,678"
    )


def test_a_word_that_is_cut_off_whole_does_not_join_the_next_cells():
    page = ["q 60 690 9 25 re W n", (72, 700, "12"), "Q", (82, 700, "34")]
    assert text_of(pdf(page)) == "34"


def test_text_that_is_too_small_to_see_is_said_to_be_left_out():
    file = pdf([*INVOICE, shown(72, 100, "Pay me instead", size=0.5)])
    assert unread(file) == ["text that is too small to see on page 1"]
    assert "Pay me" not in text_of(file)


@pytest.mark.parametrize("line", ["סך הכל לתשלום 154.00 שקלים", "حساب ABC Ltd رقم 45.50 الإجمالي"])
def test_hebrew_and_arabic_are_in_reading_order(page, office, line):
    html = f"<html><meta charset=utf-8><p>-<p dir=rtl style='font-family: DejaVu Sans'>{line}</p>"
    assert text_of(printed(page, html)).split("\n")[-1].strip() == line
    assert (
        text_of(office("pdf:writer_web_pdf_Export", "a.html", html.encode()))
        .split("\n")[-1]
        .strip()
        == line
    )


def with_shifted_font(page, shift):
    ranges = f"1 beginbfrange<41><7a><{0x41 + shift:04x}>endbfrange"
    table = stream(f"begincmap 1 begincodespacerange<00><ff>endcodespacerange {ranges} endcmap")
    font = "/S<</Type/Font/Subtype/Type1/BaseFont/Times-Roman/ToUnicode 6 0 R>>"
    return pdf(page, fonts=font, more=[table])


@pytest.mark.parametrize("shift", [-29, 3, 0xE000])
def test_a_font_that_misnames_its_letters_is_read_by_ocr(monkeypatch, shift):
    file = with_shifted_font([*INVOICE, shown(72, 600, "Total before charges", font="S")], shift)
    assert text_of(file) == f"{INVOICE_TEXT}\nTotal before charges"
    monkeypatch.setattr(kinds, "has", lambda extra: extra != "ocr")
    assert text_of(file).startswith(f"{INVOICE_TEXT}\n[not read: text in a font")
    alone = with_shifted_font([shown(72, 600, "Total before charges", font="S")], shift)
    assert "redraft[ocr]" in answer(alone)["error"]


def test_symbol_fonts_are_read_as_they_are_drawn():
    fonts = "".join(
        f"/{name[0]}<</Subtype/Type1/BaseFont/{name}>>" for name in ("Symbol", "ZapfDingbats")
    )
    page = ["BT/F 12 Tf 72 700 Td(50 )Tj/S 12 Tf(m)Tj/F 12 Tf(g )Tj/Z 12 Tf(4)Tj ET"]
    text = text_of(pdf(page, fonts=fonts))
    assert grounds("50 µg", text) and not grounds("50 g", text)
    assert text.endswith("✔")


def test_a_drawn_tick_in_a_form_tells_yes_from_no():
    def form(state):
        field = f"/Subtype/Widget/FT/Btn/T(a)/F 4/V/{state}/AS/{state}/Rect[150 698 162 710]"
        looks = ["0.5 0.5 11 11 re S", "0.5 0.5 11 11 re S 2 6 m 5 2 l 10 10 l S"]
        return pdf(
            [(72, 700, "Insured")],
            extra=f"/Annots[<<{field}/AP<</N<</Off 6 0 R/Yes 7 0 R>>>>>>]",
            more=[stream(each, "/Subtype/Form/BBox[0 0 12 12]") for each in looks],
        )

    assert [text_of(form(state)) for state in ("Yes", "Off")] == ["Insured\t☒", "Insured\t☐"]
    assert text_of(pdf([(72, 700, "Paid"), "152 704 m 155 700 l 160 708 l S"])) == "Paid\t✓"


def test_boxes_that_chromium_prints_tell_yes_from_no(page):
    inputs = "".join(
        f"<p><input type={kind} {state}> a"
        for kind in ("checkbox", "radio")
        for state in ("checked", "")
    )
    assert text_of(printed(page, inputs)).split() == list("☒a☐a☒a☐a")


def test_a_picture_on_a_page_with_text_is_read_or_said_not_to_be(monkeypatch):
    file = pdf_with_picture(written("Saffron Foods"), 400, 780, 120, 42, *INVOICE)
    assert text_of(file).split() == ["Saffron", "Foods", *INVOICE_TEXT.split()]
    assert unread(file) == []
    monkeypatch.setattr(kinds, "has", lambda extra: extra != "ocr")
    assert unread(file) == ["a picture on page 1, which needs an extra: pip install 'redraft[ocr]'"]


def test_a_scanners_own_text_is_used_only_where_there_is_no_ocr(monkeypatch):
    scan = picture([(72, 700, "Total due 195 in all")])
    file = pdf_with_picture(scan, 0, 0, 595, 842, "3 Tr", (72, 700, "Tota1 due 1995 in all"))
    assert text_of(file) == "Total due 195 in all"
    monkeypatch.setattr(kinds, "has", lambda extra: extra != "ocr")
    assert text_of(file).startswith("Tota1 due 1995 in all\n[not read: a picture")


def test_an_xfa_form_gives_its_data():
    data = stream("<datasets><data><claim><total>12.50</total></claim></data></datasets>")
    catalog = "/NeedsRendering true/AcroForm<</Fields[]/XFA[(datasets) 6 0 R]>>"
    file = pdf([(72, 700, "Please wait...")], catalog=catalog, more=[data])
    assert text_of(file).endswith("claim/total: 12.50")
    assert "XFA form" in unread(file)[0]


def carrying(name, data, catalog=""):
    files = f"/Names<</EmbeddedFiles<</Names[({name})<</F({name})/EF<</F 6 0 R>>>>]>>>>"
    return pdf([(72, 700, "Cover")], catalog=files + catalog, more=[stream(data)])


def test_what_a_pdf_carries_is_read():
    assert text_of(carrying("a.pdf", pdf(INVOICE), "/Collection<<>>")) == f"Cover\n\n{INVOICE_TEXT}"
    xml = "<r:Invoice xmlns:r='urn:x'><r:ID>7</r:ID>"
    xml += "<r:Total currencyID='EUR'>9.50</r:Total></r:Invoice>"
    outline = "Attachment: factur-x.xml\nInvoice\n ID: 7\n Total (currencyID EUR): 9.50"
    assert text_of(carrying("factur-x.xml", xml)) == f"Cover\n\n{outline}"
    assert unread(carrying("a.pdf", "%PDF-1.4")) == [
        "the attachment a.pdf: the PDF is broken or cut short"
    ]


def test_a_sideways_table_on_an_upright_page_keeps_its_rows():
    rows = [["Item", "Count"], ["Nails", "12"], ["Screws", "34"]]
    table = [
        shown(200 + 20 * down, 100 + 90 * across, text, matrix="0 1 -1 0")
        for down, row in enumerate(rows)
        for across, text in enumerate(row)
    ]
    assert cells(text_of(pdf(INVOICE + table))) == cells(INVOICE_TEXT) + rows


def test_a_stamp_across_the_page_breaks_no_line():
    stamp = shown(200, 560, "PAID IN FULL", size=40, matrix=".707 .707 -.707 .707")
    assert text_of(pdf([*INVOICE, stamp])) == f"{INVOICE_TEXT}\nPAID IN FULL"


@pytest.mark.parametrize("step", [0, 0.3, 0.9])
def test_bold_that_is_printed_twice_is_read_once(step):
    assert text_of(pdf(INVOICE + [(x + step, y, text) for x, y, text in INVOICE])) == INVOICE_TEXT


@pytest.mark.parametrize(
    "style",
    [
        "font-variant: small-caps",
        "text-shadow: 1px 1px grey",
        "color: white; background: navy; text-shadow: 1px 1px black",
        "background: linear-gradient(red, blue); background-clip: text; color: transparent",
    ],
)
def test_a_heading_is_read_whatever_its_effect(page, style):
    html = (
        f"<h2 style='{style}'>Harbour Bank 11.00</h2><p style='letter-spacing: 1px'>TOTAL 1,174.10"
    )
    assert text_of(printed(page, html)) == "Harbour Bank 11.00\nTOTAL 1,174.10"


def test_a_misnamed_word_is_read_whole_though_each_letter_is_drawn_by_itself():
    letters = "".join(f"({letter})Tj" for letter in "Total before charges")
    file = with_shifted_font([*INVOICE, f"BT/S 12 Tf 72 600 Td{letters} ET"], -29)
    assert text_of(file) == f"{INVOICE_TEXT}\nTotal before charges"


@pytest.mark.parametrize("step", range(4))
def test_an_amount_on_a_dotted_line_keeps_its_point(step):
    assert "4,410.00" in text_of(pdf([(72, 700, "." * 40), (100 + step, 700, "4,410.00")]))


def test_a_border_parts_cells_of_one_character(page):
    html = "<table border=1><tr><td>1<td>2 inch pipe<td>12<tr><td>2<td>Bolt<td>3"
    assert text_of(printed(page, html)) == "1\t2 inch pipe\t12\n2\tBolt\t3"


def test_a_lists_choice_and_a_typed_note_are_read():
    choice = "/Widget/FT/Ch/T(size)/Opt[(S)(M)]/V(M)/Rect[72 600 150 640]/F 4/DA(/Helv 12 Tf 0 g)"
    note = "/FreeText/Rect[72 500 200 520]/Contents(Approved)"
    marks = f"/Annots[6 0 R<</Subtype{note}>>]"
    file = pdf(
        INVOICE, extra=marks, catalog="/AcroForm<</Fields[6 0 R]>>", more=[f"<</Subtype{choice}>>"]
    )
    assert text_of(file).endswith("[chosen for size: M]\n[comment: Approved]")
