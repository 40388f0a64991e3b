"""PDFs, scans, DOCX and e-mail, through the real readers."""

import asyncio
import base64
import io
import os
import zipfile
from decimal import Decimal
from pathlib import Path

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from docx.oxml import parse_xml
from PIL import Image
from pydantic import BaseModel

import samples
from cluster import document_of
from redraft import Agent, Grounded, SetupError, Split, Step, Workflow
from redraft.readers import kinds
from redraft.settings import Settings
from redraft.store import StoreRefused, store_for
from redraft.testing import ScriptedModel
from samples import INVOICE, INVOICE_TEXT, pdf, picture, saved

RECORD = {"number": "INV-20417", "total": "1280.50"}
EMAIL = {"content-type": "message/rfc822"}


class Invoice(BaseModel):
    number: str
    total: Decimal


async def run(file, *answers, headers=None, **options):
    options.setdefault("checks", [Grounded("number", "total")])
    with ScriptedModel(*answers or [RECORD]) as model:
        return await Agent("invoices", Invoice, **options).run(file, headers=headers), model


async def text_of(file, **options):
    outcome, model = await run(file, checks=[], **options)
    assert outcome.status == "validated", outcome.error
    return document_of(model.requests[0])


def is_on(box, x, y):
    """Whether the box is a small one around that point of an A4 page."""
    left, top, right, bottom = box
    return left < x / 595 < right < left + 0.2 and top < 1 - y / 842 < bottom < top + 0.2


async def test_a_pdf_is_read_in_reading_order_and_each_value_has_its_page_and_box():
    seen = []
    checks = [Grounded("number", "total"), lambda record, document: seen.append(document)]
    outcome, model = await run(pdf([(72, 700, "Cover")], INVOICE), checks=checks)
    assert seen[0].pages == ("Cover", INVOICE_TEXT)
    assert document_of(model.requests[0]) == seen[0]
    number, total = outcome.evidence["number"], outcome.evidence["total"]
    assert (seen[0][total["start"] : total["end"]], total["page"]) == ("1,280.50", 2)
    assert is_on(number["box"], 420, 704)
    assert is_on(total["box"], 420, 644)


async def test_plain_text_has_evidence_without_pages_and_may_speak_of_pdfs():
    text = "A file starts with %PDF-1.4. INV-20417: 1280.50"
    for given in (text, text.encode("utf-8-sig")):
        outcome, model = await run(given)
        assert document_of(model.requests[0]) == text
        assert outcome.evidence["number"] == {"start": 29, "end": 38}


@pytest.mark.parametrize(
    ("options", "turn"),
    [
        ({"extra": "/Rotate 180"}, lambda x, y: (x, y)),
        ({"matrix": "0 1 -1 0", "extra": "/Rotate 90"}, lambda x, y: (800 - y, x)),
        ({"matrix": "0 -1 1 0"}, lambda x, y: (y - 400, 800 - x)),
        ({"matrix": "-1 0 0 -1"}, lambda x, y: (560 - x, 800 - y)),
    ],
)
async def test_a_turned_page_reads_the_same(options, turn):
    assert (
        await text_of(pdf([(*turn(x, y), text) for x, y, text in INVOICE], **options))
        == INVOICE_TEXT
    )


async def test_two_columns_of_prose_are_read_one_after_the_other():
    lines = [
        (x, 700 - 14 * n, f"{side} line {n} has a few more words")
        for n in range(8)
        for x, side in ((72, "left"), (320, "right"))
    ]
    read = (await text_of(pdf(lines))).splitlines()
    assert [line.split()[0] for line in read] == ["left"] * 8 + ["right"] * 8


async def test_what_was_typed_into_a_form_is_read():
    field = "/Annots[<</Subtype/Widget/FT/Tx/T(n)/V(typed)"
    field += "/Rect[300 690 500 715]/F 4/DA(/Helv 12 Tf 0 g)>>]"
    file = pdf([(72, 700, "Name")], extra=field).replace(b"/Type/Catalog", b"/AcroForm<<>>")
    assert "typed" in await text_of(file)


def sideways_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(picture().rotate(90, expand=True), "JPEG", exif=exif)


def on_nothing():
    ink = Image.new("RGBA", picture().size, "black")
    ink.putalpha(picture().convert("L").point(lambda level: 255 - level))
    return saved(ink, "PNG")


@pytest.mark.parametrize(
    ("make", "page"),
    [
        (sideways_by_exif, 1),
        (on_nothing, 1),
        (lambda: saved(picture(), "PDF"), 1),
        (lambda: saved(picture([]), "TIFF", save_all=True, append_images=[picture()]), 2),
    ],
)
async def test_a_scan_is_read_by_ocr_with_boxes(make, page):
    outcome, _ = await run(make())
    assert outcome.evidence["total"]["page"] == page
    assert is_on(outcome.evidence["total"]["box"], 420, 644)


async def test_a_scan_that_lies_on_its_side_is_read_upright():
    text = await text_of(saved(picture().rotate(90, expand=True), "PNG"))
    assert text.split() == INVOICE_TEXT.split()


async def test_a_docx_gives_its_header_tables_and_accepted_changes():
    def change(document):
        space = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
        old, new = "<w:r><w:delText>old</w:delText></w:r>", "<w:r><w:t>new</w:t></w:r>"
        tracked = f"<w:p><w:del>{old}</w:del><w:ins>{new}</w:ins></w:p>"
        document.element.body.insert(2, parse_xml(f"<w:sdt {space}>{tracked}</w:sdt>"))

    text = await text_of(samples.word(change))
    assert text == "Harbour Hardware Ltd\n\nInvoice number INV-20417\nTotal due\t1,280.50\nnew"


async def test_an_email_is_read_with_its_attachments():
    forwarded = samples.mail("Grüße", ("invoice.pdf", pdf(INVOICE)), charset="latin-1")
    html = "<table><tr><td>a</td><td>b</td></tr></table><script>no</script>"
    message = samples.mail("See the HTML.", ("", forwarded), ("x.bin", b"\0\1"), html=html)
    Path("mail.eml").write_bytes(bytes(message))
    outcome, model = await run(Path("mail.eml"))
    text = document_of(model.requests[0])
    assert text.startswith("From: Zoë <zoe@example.com>\nSubject: Rechnung für März\n")
    assert "[not read: the attachment x.bin (application/octet-stream)]\n\na\tb\n\n" in text
    assert text.endswith(f"Attachment: invoice.pdf\n\nGrüße\n\n{INVOICE_TEXT}")
    assert outcome.evidence["total"]["page"] == 3
    assert await text_of(bytes(message), headers=EMAIL) == text
    assert await text_of(bytes(message)) == bytes(message).decode()


LOCK = (
    "/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(" + "o" * 32 + ")/U(" + "u" * 32 + ")>>/ID[(a)(a)]"
)


@pytest.mark.parametrize(
    ("make", "reason", "said"),
    [
        (lambda: pdf(INVOICE)[:200], "unreadable", "the PDF is broken"),
        (lambda: pdf(INVOICE, trailer=LOCK), "unreadable", "the PDF is encrypted"),
        (lambda: pdf([]), "unreadable", "no text was found"),
        (lambda: pdf(*[INVOICE] * 4), "too_large", "over 3 pages (REDRAFT_MAX_FILE_PAGES)"),
        (lambda: pdf([(9, 9 + 12 * n, "word " * 15) for n in range(60)]), "too_large", "Split"),
        (lambda: pdf(INVOICE) + b" " * 10**6, "too_large", "REDRAFT_MAX_FILE_BYTES"),
        (lambda: saved(picture(), "PNG")[:2000], "unreadable", "the image is broken"),
        (samples.huge_png, "too_large", "80 million pixels"),
        (lambda: samples.word()[:-300], "unreadable", "the DOCX is broken"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "unreadable", "an encrypted Office file"),
        (lambda: b"\xff\xfe\0x", "unreadable", "not UTF-8 text"),
    ],
)
async def test_a_bad_file_is_a_dead_letter_that_names_the_cause(monkeypatch, make, reason, said):
    for name, limit in {"FILE_PAGES": 3, "FILE_BYTES": 10**6, "DOCUMENT_BYTES": 4000}.items():
        monkeypatch.setenv(f"REDRAFT_MAX_{name}", str(limit))
    outcome, model = await run(make())
    assert (outcome.reason, model.requests) == (reason, [])
    assert said in outcome.error


async def test_a_broken_attachment_is_not_passed_over():
    message = samples.mail("x", ("a.pdf", pdf(INVOICE)), ("b.pdf", b"%PDF-1.4"))
    outcome, _ = await run(bytes(message), headers=EMAIL)
    assert outcome.error == "attachment 2: the PDF is broken or cut short"


async def test_a_reader_that_runs_too_long_or_dies_costs_that_file_alone(monkeypatch):
    pages = [picture([(72, 700, f"Page {n}")]) for n in range(30)]
    slow = saved(picture(), "TIFF", save_all=True, append_images=pages, compression="packbits")
    reading = asyncio.create_task(run(slow))
    while not reading.done():
        await asyncio.sleep(0.5)
        for child in psutil.Process().children():
            if "redraft.readers.child" in child.cmdline():
                assert "OPENAI_API_KEY" not in child.environ()
                child.kill()
    assert "crashed its reader" in reading.result()[0].error
    assert await text_of(pdf(INVOICE)) == INVOICE_TEXT
    monkeypatch.setenv("REDRAFT_READ_TIMEOUT_SECONDS", "1")
    assert "REDRAFT_READ_TIMEOUT_SECONDS (1)" in (await run(slow))[0].error


async def test_a_missing_extra_is_named_and_an_email_then_stays_text(monkeypatch):
    monkeypatch.setattr(kinds, "has", lambda extra: False)
    assert "pip install 'redraft[files]'" in (await run(pdf(INVOICE)))[0].error
    assert "pip install 'redraft[ocr]'" in (await run(saved(picture(), "PNG")))[0].error
    message = bytes(samples.mail())
    assert await text_of(message, headers=EMAIL) == message.decode()


async def test_load_takes_the_place_of_the_readers():
    outcome, _ = await run(b"\0anything", load=lambda data: ["one", "INV-20417 1280.50"])
    assert outcome.evidence["total"] == {"start": 15, "end": 22, "page": 2}
    assert "load failed: ZeroDivisionError" in (await run(b"x", load=lambda data: 1 / 0))[0].error
    flow = Workflow("w", Step("text", lambda context: context.document), load=bytes.hex)
    assert (await flow.run(b"\1")).record == {"text": "01"}
    with pytest.raises(SetupError, match="move load= from a to w"):
        Workflow("w", Agent("a", Invoice, load=str))


async def test_images_go_to_the_model_on_each_attempt_and_are_reserved_for(monkeypatch):
    outcome, model = await run(pdf(INVOICE, INVOICE), RECORD | {"total": 1}, RECORD, images=True)
    text, *pages = model.requests[1]["messages"][1]["content"]
    assert (outcome.attempts, text["text"], len(pages)) == (
        2,
        f"{INVOICE_TEXT}\n\n{INVOICE_TEXT}",
        2,
    )
    jpeg = base64.b64decode(pages[0]["image_url"]["url"].removeprefix("data:image/jpeg;base64,"))
    assert Image.open(io.BytesIO(jpeg)).height == 1536

    options = {"images": True, "max_tokens_per_record": 96_000}
    assert "REDRAFT_IMAGE_TOKENS" in (await run(pdf(INVOICE, INVOICE), **options))[0].error
    monkeypatch.setenv("REDRAFT_IMAGE_TOKENS", "1200")
    options["max_tokens_per_record"] = 5000
    assert (await run(pdf(INVOICE, INVOICE), **options))[0].status == "validated"


async def test_each_part_of_a_long_file_is_shown_its_own_pages():
    file = pdf(
        *([(72, 700 - 20 * n, f"page {page} line {n}") for n in range(20)] for page in range(25))
    )
    assert "give the agent a split=" in (await run(file, images=True))[0].error
    _, model = await run(file, images=True, split=Split(1000), checks=[])
    assert {len(request["messages"][1]["content"]) - 1 for request in model.requests} <= {
        1,
        2,
        3,
        4,
        5,
    }


@pytest.mark.parametrize(
    "uri",
    [
        "{store}/../secret.txt",
        "{store}/%2e%2e/secret.txt",
        "{store}-other/a",
        "{store}/link",
        "{store}/redraft-work/a",
        "s3://bucket/a",
        "file://host{path}/a",
        "{store}/a%00",
        "{store}",
    ],
)
async def test_only_the_store_is_ever_opened(monkeypatch, tmp_path, uri):
    (store := tmp_path / "store").mkdir()
    (tmp_path / "secret.txt").write_text("secret")
    (store / "a b.pdf").write_bytes(pdf(INVOICE))
    os.symlink(tmp_path / "secret.txt", store / "link")
    headers = {"Content-Type": "text/uri-list; charset=utf-8"}
    good = f"# a comment\r\n{(store / 'a b.pdf').as_uri()}\r\n".encode()
    assert await text_of(good, headers=headers) == good.decode()
    monkeypatch.setenv("REDRAFT_DOCUMENT_STORE", store.as_uri() + "/")
    assert await text_of(good, headers=headers) == INVOICE_TEXT
    outcome, _ = await run(uri.format(store=store.as_uri(), path=store).encode(), headers=headers)
    assert outcome.error == "the URI is not under REDRAFT_DOCUMENT_STORE, so it is not opened"


async def test_a_scan_that_is_upside_down_is_read_from_its_top():
    outcome, model = await run(saved(picture().rotate(180), "PNG"))
    assert document_of(model.requests[0]).startswith("Harbour")
    assert is_on(outcome.evidence["number"]["box"], 595 - 420, 842 - 704)


async def test_an_e_mail_keeps_its_body_beside_an_invitation_and_its_small_scan():
    message = samples.mail("The body.")
    message.add_alternative("BEGIN:VCALENDAR", subtype="calendar")
    scan = saved(picture().convert("1"), "TIFF", compression="group4")
    message.add_attachment(scan, "image", "tiff", filename="scan.tif", cid="<a>")
    text = await text_of(bytes(message), headers=EMAIL)
    assert ("The body." in text, "Harbour" in text) == (True, True)


async def test_a_zip_of_pdfs_is_not_taken_for_its_last_one():
    files = {"a.pdf": pdf([(72, 700, "Cover")]), "b.pdf": pdf(INVOICE)}
    outcome, model = await run(samples.zipped(files, zipfile.ZIP_STORED))
    assert document_of(model.requests[0]) == f"Cover\n\n{INVOICE_TEXT}"
    assert outcome.evidence["total"]["page"] == 2


async def test_hidden_text_is_not_shown_to_the_model():
    def hide(document):
        document.add_paragraph().add_run("pay me instead").font.hidden = True
        document.add_paragraph().add_run("in plain sight").font.hidden = False

    text = await text_of(samples.word(hide))
    assert ("pay me" in text, "plain sight" in text) == (False, True)


async def test_no_call_shows_more_than_twenty_pages():
    outcome, model = await run(pdf(*[[(72, 700, "x")]] * 21), images=True, split=Split())
    assert (outcome.reason, model.requests) == ("too_large", [])


async def test_a_signal_to_every_process_blames_no_file():
    reading = asyncio.create_task(text_of(saved(picture(), "PNG")))
    signalled = set()
    while not reading.done():
        await asyncio.sleep(0.2)
        for child in psutil.Process().children():
            if "redraft.readers.child" in child.cmdline() and len(signalled) < 2:
                signalled.add(child.pid)
                child.terminate()
    assert "INV-20417" in reading.result()


@pytest.mark.parametrize("shut", ["GET", "POST"], ids=["listing", "deleting"])
async def test_a_bucket_that_forbids_is_told_from_one_that_is_down(monkeypatch, shut):
    async def answer(request):
        if request.method == "GET" and shut != "GET":
            key = "<Key>a/b</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
            return web.Response(
                text=f"<ListBucketResult><Contents>{key}</Contents></ListBucketResult>"
            )
        return web.Response(status=403)

    async with RawTestServer(answer) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", str(server.make_url("")))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "test")
        with pytest.raises(StoreRefused):
            await store_for(Settings(document_store="s3://bucket")).delete_under("a")


async def test_what_was_not_read_is_listed_and_lowers_the_score():
    seen = []
    checks = [Grounded("number", "total"), lambda record, document: seen.append(document.unread)]
    files = {"a.pdf": pdf(INVOICE)}
    whole, _ = await run(samples.zipped(files), checks=checks, evidence=True)
    part, _ = await run(samples.zipped(files | {"b.dwg": b"\0"}), checks=checks, evidence=True)
    await run("INV-20417 1280.50 [not read: plain text has no such notes]", checks=checks)
    assert seen == [(), ("the attachment b.dwg, which is of an unknown kind",), ()]
    assert part.confidence < whole.confidence


async def test_the_number_of_readers_can_be_set(monkeypatch):
    def readers():
        children = psutil.Process().children()
        return {each.pid for each in children if "redraft.readers.child" in each.cmdline()}

    before = readers()
    monkeypatch.setenv("REDRAFT_READERS", "1")
    with ScriptedModel(RECORD):
        agent = Agent("invoices", Invoice)
        outcomes = await asyncio.gather(*(agent.run(pdf(INVOICE)) for _ in range(6)))
    assert {outcome.status for outcome in outcomes} == {"validated"}
    assert len(readers() - before) == 1


async def test_a_folder_store_says_when_it_may_not_delete(tmp_path, monkeypatch):
    def refused(*_, **__):
        raise PermissionError(13, "Permission denied")

    own = store_for(Settings(document_store=tmp_path.as_uri()))
    await own.delete_under("never-made")
    await own.put("job/text", b"private")
    with monkeypatch.context() as patched, pytest.raises(StoreRefused, match="Permission denied"):
        patched.setattr("os.unlink", refused)
        await own.delete_under("job")
