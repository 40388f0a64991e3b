"""E-mails, Outlook's messages and ZIP files, and the files inside them."""

import base64

import pytest
from PIL import Image

import outlook_file
import samples
from reading import answer, cells, grounds, mail_text, text_of, unread
from samples import INVOICE, INVOICE_TEXT, mail, pdf, saved, written, zipped


def body(html):
    return mail_text(mail(html=html)).partition("\n\n")[2]


def test_a_table_keeps_its_columns_inside_the_tables_that_frame_it():
    table = "<table><tr><th>Text<th>Debit<th>Credit<tr><td rowspan=2>Rent<td>5<td><tr><td><td>7"
    table += "<tr><td colspan=2>In<br>all<td>2</table>"
    assert cells(body(f"<table><tr><td><p>Dear Ann</p>{table}</table>")) == [
        ["Dear Ann"],
        ["Text", "Debit", "Credit"],
        ["Rent", "5", ""],
        ["", "", "7"],
        ["In all", "", "2"],
    ]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("17<sup>50</sup>, 10<span style='vertical-align: super'>6</span>", "17⁵⁰, 10⁶"),
        ("1<math><mfrac><mn>3</mn><mn>4</mn></mfrac></math>", "1 3/4"),
        ("<del>14</del>28", "[struck out: 14]28"),
        (
            "<style>.was {text-decoration: line-through}</style><b class=was>30</b>60",
            "[struck out: 30]60",
        ),
        ("20 <font face=Symbol>m</font>g", "20 µg"),
        ("<input type=checkbox checked>a <input type=checkbox>b", "☒ a ☐ b"),
        ("<ol start=4 type=i><li>a<li><p>b</ol><ul><li>c</ul>", "iv. a\nv. b\n- c"),
        ("<div>12</div><div>34</div>a<br><br>b <b> c</b>", "12\n34\na\n\nb c"),
        ("<table><tr><td>12<br>345<td>a</table>", "12; 345\ta"),
        ("<table bgcolor=navy><tr><td style='color: white'>a</table>", "a"),
        ("<div style='font-size: 0'><p style='font-size: 14px'>a</div>", "a"),
        ("<style>@media (max-width: 400px) {p {display: none}}</style><p>a", "a"),
        ("<style>#a {display: block} p {display: none}</style><p id=a>a", "a"),
    ],
)
def test_html_is_read_as_it_is_shown(html, text):
    assert body(html) == text


@pytest.mark.parametrize(
    "style",
    [
        "display: none",
        "visibility: hidden",
        "opacity: 0",
        "font-size: 0px",
        "color: #FFF",
        "color: navy; background: navy",
        "max-height: 0; overflow: hidden",
        "position: absolute; left: -9999px",
    ],
)
def test_what_html_hides_is_not_read(style):
    assert (
        body(f"<style>.a {{{style}}}</style>Total<p class=a>9</p><p style='{style}'>9") == "Total"
    )


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("gb2312", "gb18030", "朱镕基 €"),
        ("shift_jis", "cp932", "髙橋 ①"),
        ("x-sjis", "cp932", "髙橋"),
        ("iso-8859-1", "cp1252", "Škoda 5 €"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("iso-8859-8-i", "iso8859-8", "שלום"),
        ("unknown-8bit", "cp1252", "Müller 5 €"),
        (None, "cp1252", "Müller 5 €"),
        (None, "utf-8", "Müller 5 €"),
    ],
)
def test_a_mail_is_decoded_as_a_browser_would(label, codec, text):
    data = text.encode(codec)
    word = f"=?{label}?B?{base64.b64encode(data).decode()}?=".encode() if label else data
    kind = f"Content-Type: text/plain; charset={label}\r\n".encode() if label else b""
    message = b"From: %s <a@example.com>\r\nSubject: %s\r\n%s\r\n%s" % (word, data, kind, data)
    assert mail_text(message) == f"From: {text} <a@example.com>\nSubject: {text}\n\n{text}"


def with_picture(data, *attachments):
    message = mail("", html="Regards <img src='cid:logo'> Ann")
    message.get_payload()[1].add_related(data, "image", "png", cid="<logo>", disposition="inline")
    for name, file in attachments:
        message.add_attachment(file, "application", "octet-stream", filename=name)
    return bytes(message)


def test_a_small_screenshot_is_read_where_it_stands():
    assert mail_text(with_picture(saved(written("Total 84.20"), "PNG"))).endswith(
        "Regards\nTotal 84.20\nAnn"
    )
    assert mail_text(with_picture(saved(Image.new("RGB", (1, 1)), "PNG"))).endswith("Regards Ann")
    assert (
        body("<img src='https://example.com/a.png' alt=Logo>")
        == "[not read: a picture that is not in the file (Logo)]"
    )


def test_a_broken_logo_does_not_fail_a_good_invoice():
    broken = saved(written("Logo"), "PNG")[:200]
    message = with_picture(broken, ("logo.png", broken), ("invoice.pdf", pdf(INVOICE)))
    assert mail_text(message).endswith(INVOICE_TEXT)
    assert unread(message, "a.eml") == [
        "a picture, which is broken or of an unknown kind",
        "the attachment logo.png: the image is broken (OSError)",
    ]


def test_an_xml_invoice_is_read_without_what_it_encodes_or_points_to(tmp_path):
    (secret := tmp_path / "secret").write_text("password")
    xml = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
    <!DOCTYPE Invoice [<!ENTITY x SYSTEM "{secret.as_uri()}">]>
    <Invoice><Party><Name>Müller</Name></Party><Note>a&x;</Note>
    <Pdf>{"QUJD" * 500}</Pdf></Invoice>"""
    text = mail_text(mail("", ("invoice.xml", xml.encode("latin-1"))))
    assert text.endswith(
        "Invoice\n Party/Name: Müller\n Note: a\n"
        " Pdf: [not read: a file that is encoded in the element Pdf]"
    )
    assert grounds("Müller", text)


def test_a_zip_is_read_member_by_member():
    inner = zipped({"order.docx": samples.word()}, 0)
    file = zipped(
        {"a/in.zip": inner, "__MACOSX/._a": "x", "a/notes.txt": "Net 30", "a.exe": b"MZ\0"}, 0
    )
    assert text_of(file).endswith(
        "1,280.50\n\nAttachment: a/notes.txt\nNet 30\n\n"
        "[not read: the attachment a.exe, which is of an unknown kind]"
    )


def test_an_encrypted_zip_is_refused_and_in_a_mail_is_said_not_to_be_read():
    file = bytearray(zipped({"a.pdf": pdf(INVOICE)}))
    file[file.index(b"PK\1\2") + 8] |= 1
    assert answer(bytes(file))["error"] == "the ZIP is encrypted: send it without its password"
    assert "is encrypted" in unread(bytes(mail("Hello", ("a.zip", bytes(file)))), "a.eml")[0]


def test_an_outlook_message_is_read_with_all_that_is_in_it():
    folder = outlook_file.folder
    forwarded = folder({0x37: "Earlier", 0x1000: "Net 30"}, 24)
    message = folder(
        {
            0x37: "Rechnung für März",
            0x39: 134_000_000_000_000_000,
            0xC1A: "Zoë",
            0xC1F: "/O=EXCHANGE/CN=ZOE",
            0x5D01: "zoe@example.com",
            0x1000: "a b",
            0x1013: "<table><tr><td>5 €<td><td>b</table>".encode("cp1252"),
            0x3FDE: 1252,
        },
        32,
        recip=[folder({0xC15: 1, 0x3001: "Ann", 0x39FE: "ann@example.com"})],
        attach=[
            folder({0x3707: "invoice.pdf", 0x3701: pdf(INVOICE) + b" " * 5000}),
            folder({0x3701: forwarded}),
        ],
    )
    assert text_of(outlook_file.compound(message)).split("\n\n") == [
        "From: Zoë <zoe@example.com>\nTo: Ann <ann@example.com>\n"
        "Date: Mon, 18 Aug 2025 14:13:20 +0000\n"
        "Subject: Rechnung für März\nAttachment: invoice.pdf",
        "5 €\t\tb",
        INVOICE_TEXT,
        "Subject: Earlier",
        "Net 30",
    ]


def nested(depth):
    return zipped({"in.zip": nested(depth - 1)}) if depth else pdf(INVOICE)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: nested(11), "nested over 10 deep"),
        (
            lambda: zipped({"a.pdf": pdf(INVOICE, INVOICE), "b.pdf": pdf(INVOICE, INVOICE)}),
            "over 3 pages",
        ),
        (lambda: zipped({"a.png": samples.huge_png()}), "80 million pixels"),
        (
            lambda: zipped({f"{n}.zip": zipped({"a": bytes(600_000)}) for n in range(2)}),
            "unpacks to over 1 MB",
        ),
    ],
)
def test_the_limits_hold_for_all_that_is_inside_a_file(monkeypatch, make, said):
    monkeypatch.setattr("redraft.readers.request.MAX_UNPACKED_BYTES", 2**20)
    refusal = answer(bytes(mail("Hello", ("a.zip", make()))), "a.eml", max_pages=3)
    assert said in refusal["error"] and refusal["is_too_large"]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<b style='float: left'>Item 1</b><b style='float: right'>25.00</b>", "Item 1\t25.00"),
        ("<b>Qty</b><b style='padding: 0 20px'>2</b><b>450.00</b>", "Qty 2\t450.00"),
        (
            "<p style='display: grid; grid-template-columns: 1fr 1fr'><b>1</b><b>2</b><b>3",
            "1\t2\n3",
        ),
        ("<p style='display: flex; flex-direction: column'><b>1</b><b>2</b>", "1\n2"),
        ("<font face=Symbol>·<b style='font: 7pt Times'>&nbsp;m</b></font>", "•\u00a0m"),
        ("1<span style='vertical-align: top'>00</span>", "100"),
        ("<ol start=0><li>a</ol><ul style='list-style: none'><li>45.00</ul>", "0. a\n45.00"),
        ("<details><summary>More</summary>9</details>", "More"),
        ("<body bgcolor=#000000 text=#ffffff>a", "a"),
        ("<p style='background: rgba(0, 0, 0, .04)'>a", "a"),
        ("<p style='background: var(--band); color: white'>a", "a"),
        ("<p style='color: white'><b style='color: windowtext'>a", "a"),
        ("<p style='font-size: 0'><b style='font: 14px Arial'>a</b><font size=3>b", "ab"),
    ],
)
def test_a_mails_layout_joins_no_numbers_and_hides_no_seen_text(html, text):
    assert body(html) == text


@pytest.mark.parametrize(("kind", "text"), [("html", "<div><br></div>"), ("watch-html", "<b>Hi")])
def test_the_plain_body_is_read_where_the_last_is_of_no_use(kind, text):
    (message := mail("Total 55.00")).add_alternative(text, subtype=kind)
    assert mail_text(message).endswith("\n\nTotal 55.00")


def test_lines_and_mails_that_a_mailer_has_encoded_are_put_back():
    flowed = b"Content-Type: text/plain; format=flowed; delsp=yes\r\n\r\nDE8937 \r\n0400"
    head = b"Content-Type: message/rfc822\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    assert mail_text(head + base64.encodebytes(flowed)).strip() == "DE89370400"
