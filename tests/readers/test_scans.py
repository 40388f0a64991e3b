"""Scans and photographs."""

import io
import random
import re

import pillow_heif
import pytest
from PIL import Image, ImageDraw, ImageFont

from reading import answer, cells, grounds, text_of
from samples import INVOICE_TEXT, picture, saved, shown, written


def test_a_scanned_table_keeps_its_columns_though_it_lies_askew():
    rows = [["Text", "Debit", "Credit", "Balance"]]
    rows += [
        [f"Payment for order {n}", *["500.00", ""][:: (-1) ** n], f"{n},500.00"]
        for n in range(1, 7)
    ]
    page = [
        (x, 700 - 20 * at, text)
        for at, row in enumerate(rows)
        for x, text in zip((60, 280, 380, 480), row, strict=True)
    ]
    scan = picture(page).crop((0, 150, 952, 500)).rotate(1.5, Image.BICUBIC, fillcolor="white")
    assert cells(text_of(saved(scan, "PNG"))) == rows


def test_raised_digits_in_a_scan_are_kept_apart():
    lines = ["(Price 17)Tj/F 12 Tf 8 Ts(50)Tj", "(Parts 10)Tj/F 12 Tf 8 Ts(6)Tj", "(Total 1750)Tj"]
    page = [f"BT/F 20 Tf 0 Ts 72 {780 - 50 * at} Td{line} ET" for at, line in enumerate(lines)]
    text = text_of(saved(picture(page).crop((0, 0, 800, 350)), "PNG"))
    assert text == "Price 17⁵⁰\nParts 10⁶\nTotal 1750"


@pytest.mark.long
def test_a_till_roll_is_read_at_its_own_size():
    chance, font = random.Random(1), ImageFont.load_default(22)
    prices = [f"{chance.randint(1, 99)}.{chance.randint(0, 99):02}" for _ in range(240)]
    draw = ImageDraw.Draw(roll := Image.new("L", (576, 9000), "white"))
    for at, price in enumerate(prices):
        draw.text((20, 40 + 37 * at), "Tea", "black", font)
        draw.text((556, 40 + 37 * at), price, "black", font, anchor="ra")
    read = re.findall(r"\d+\.\d\d", text_of(saved(roll, "PNG")))
    assert len(read) == 240
    assert sum(a == b for a, b in zip(read, prices, strict=True)) >= 0.98 * 240


@pytest.mark.parametrize(
    "lines",
    [
        "Счёт на оплату № 4521 от 12 марта<br>Поставщик: Иванов Пётр<br>Итого к оплате: 15 400,00",
        "Τιμολόγιο πώλησης 4521<br>Παπαδόπουλος Γεώργιος<br>Σύνολο πληρωμής: 154,00 €",
        "חשבונית מס 4521<br>לכבוד ישראל ישראלי<br>סך הכל לתשלום 154.00",
        "فاتورة ضريبية 4521<br>شركة النور للتجارة<br>المبلغ الإجمالي 154.00",
    ],
    ids=["Russian", "Greek", "Hebrew", "Arabic"],
)
def test_a_scan_in_a_script_that_ocr_lacks_is_refused_unless_the_model_sees_it(page, lines):
    page.set_content(f"<p style='font: 28px/2 DejaVu Sans; width: 740px; padding: 20px'>{lines}")
    scan = page.locator("p").screenshot()
    assert "in a script other than Latin" in answer(scan)["error"]
    seen = answer(scan, wants_images=True)
    assert seen["text"] == "[not read: the text of page 1, which only its image shows]"
    assert len(seen["layout"]["images"]) == 1


def test_a_scan_with_accents_is_read(page):
    page.set_content(
        "<p style='font: 28px/2 DejaVu Sans; width: 740px'>Größe für März: 50 µg<br>Łódź, příliš"
    )
    text = text_of(page.locator("p").screenshot())
    assert all(grounds(each, text) for each in ("Größe für März", "50 µg", "Łódź", "příliš"))


def as_heic(image):
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=90)
    return file.getvalue()


@pytest.mark.parametrize(
    "save", [lambda image: saved(image, "WEBP"), as_heic], ids=["WebP", "HEIC"]
)
def test_a_phones_pictures_are_read(save):
    assert text_of(save(picture().crop((0, 0, 952, 400)))) == INVOICE_TEXT


def test_a_blank_scan_has_no_text():
    assert (
        answer(saved(picture([shown(0, 0, "")]), "PNG"))["error"] == "no text was found in the file"
    )


def test_white_writing_on_nothing_is_read():
    ink = Image.new("RGBA", (lettering := written("Total 84.20")).size, "white")
    ink.putalpha(lettering.convert("L").point(lambda level: 255 - level))
    assert text_of(saved(ink, "PNG")) == "Total 84.20"
