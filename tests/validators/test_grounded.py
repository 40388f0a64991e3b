import json
import unicodedata
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl

from redraft_validators import Grounded, Output, SetupError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
JUNE = date(2018, 6, 1)


def check(value, document):
    return Grounded("value")({"value": value}, document)


@pytest.mark.parametrize(
    ("value", "document"),
    [
        (None, "anything"),
        ("King's Bakery Sdn. Bhd.", "KINGS  BAKERY\nSDN BHD (123-X)"),
        ("Café Straße", "CAFE\u0301 STRASSE"),
        ("Acme office", "ＡＣＭＥ of\u00adﬁce"),
        ("İstanbul Kapı", "ISTANBUL KAPI"),
        ("東京", "明日は東京に行きます"),
        ("Acme", "我在Acme工作"),
        ("กรุงเทพ", "ฉันไปกรุงเทพพรุ่งนี้"),
        ("서울", "서울에서 만나요"),
        ("москва", "г. МОСКВА"),
        ("Ann@Example.com", "Write to 'ann@example.com'."),
        ("ann@example.com", "请发到ann@example.com谢谢"),
        (HttpUrl("https://example.com"), "See www.example.com."),
        (HttpUrl("https://example.com"), "See example.com today"),
        ("0122144371", "TEL:012-214 4371"),
        ("José", json.dumps({"text": "Hi\nJosé"})),
        ("Marks & Spencer", "<p>Marks &amp; Spencer</p>"),
        ("€", "5 €"),
        (9, "RM 9.00"),
        (Decimal("9.00"), "TOTAL:RM9"),
        ("9.00", "RM9.00"),
        (1280.5, "1.280,50 €"),
        (1280.5, "$1,280.50."),
        (1280.5, "1 280,50"),
        (1280.5, "CHF 1'280.50"),
        (128050, "₹1,28,050"),
        (1280, "1.280 Stück"),
        (12.5, "١٢٫٥"),
        (0.5, "CHANGE .50"),
        (-5, "(5.00)"),
        (-5, "−5 °C"),
        (-5, "-RM 5.00"),
        (5, "Total - 5"),
        (5, "3-5 days"),
        (5, "5kg"),
        (3, "买了3个"),
        (12.5, "A,3,12.5"),
        (1_200_000, "$1.2 million"),
        (0.06, "GST 6%"),
        (125, "one hundred and twenty-five seats"),
        (JUNE, "01 JUN 2018 12:30"),
        (JUNE, "6/1/18"),
        (JUNE, "DATE:01.06.2018."),
        (JUNE, "01-Jun-18"),
        (JUNE, "Jun-01-18"),
        (JUNE, "01JUN2018"),
        (JUNE, "June 1st, 2018"),
        (JUNE, "the 1st of June"),
        (JUNE, "June 1-3, 2018"),
        (JUNE, "1-3 June 2018"),
        (JUNE, "01/06/2018-03/06/2018"),
        (JUNE, "1 de junio de 2018"),
        (JUNE, "2018年6月1日"),
        (JUNE, "20180601"),
        (JUNE, "2018-06-01T10:00:00Z"),
        (JUNE, "1 June 10:30"),
        ("2018-06-01", "1 June 2018"),
        (datetime(2018, 6, 1, 18, 42), "6/1/2018 6:42:02 PM"),
        ("2018-06-01T18:42:00Z", "1 June 2018, 18:42"),
        (time(15), "at 3pm"),
    ],
)
def test_a_value_is_found_in_any_spelling(value, document):
    assert check(value, document) == []


@pytest.mark.parametrize(
    ("value", "document"),
    [
        ("Acme", "Lunch at noon?"),
        ("", "Lunch at noon?"),
        ("Ann", "Joanna and Anne"),
        ("大阪", "明日は東京に行きます"),
        ("कम", "काम कमी"),
        ("ann@example.com", "jo.ann@example.com"),
        ("ann@example.com", "ann@example.com.au"),
        ("annlee@example.com", "ann.lee@example.com"),
        ("ann@example.com", "Ann, Example. Com"),
        ("example.com", "example.com.au"),
        ("https://example.com/a", "https://example.com/a/b"),
        ("12 Main St", "112 Main St"),
        ("INV-123", "INV-123-4"),
        ("150", "1.50"),
        ("C++", "C and Go"),
        (12, "1250"),
        (12, "12.50"),
        (50, "12.50"),
        (280.5, "1,280.50"),
        (280.5, "1\u202f280,50"),
        (1.28, "1,280"),
        (1.28, "1.280 Stück zu 3,50"),
        (18, "09/02/18 11:18"),
        (123, "order A123"),
        (102, "10²"),
        (5, "-5.00"),
        (-5, "5.00"),
        (5, "5 million"),
        (5, "twenty-five"),
        (float("nan"), "5"),
        (Decimal("1e999999"), "5"),
        (JUNE, "11/06/2018"),
        (JUNE, "21 June 2018"),
        (JUNE, "June 18, 2018"),
        (JUNE, "1 June 2019"),
        (JUNE, "June 2018"),
        (JUNE, "10.1.6.18"),
        (date(1918, 6, 1), "6/1/18"),
        (date(2009, 2, 17), "09/02/17"),
        (date(2019, 6, 18), "1 Jun 18"),
        (datetime(2018, 6, 1, 6, 42), "6/1/2018 6:42 PM"),
    ],
)
def test_a_value_that_is_absent_or_only_part_of_another_fails(value, document):
    assert [(v.field, v.rule) for v in check(value, document)] == [("value", "grounded")]


@pytest.mark.parametrize(
    ("value", "candidate"),
    [
        ("Lemon Three Restaurant", '"LEMON TREE RESTAURANT"'),
        ("sales@lemon.com", '"ann@lemon.example"'),
        (1030, "10.30"),
        (date(2020, 1, 1), "2018-06-18"),
        (time(9), "18:42:00"),
    ],
)
def test_feedback_names_what_the_document_holds(value, candidate):
    document = "LEMON TREE RESTAURANT\nann@lemon.example\n18 JUN 2018 6:42 PM\nPAX 900\nTOTAL 10.30"
    assert f"there: {candidate}" in check(value, document)[0].message


class Line(BaseModel):
    item_code: str = Field(alias="itemCode")
    qty: int | None


class Order(BaseModel):
    lines: list[Line]
    paid: bool
    currency: str = "EUR"


@pytest.mark.parametrize("field", ["lines", "lines[].itemCode", "lines.itemCode", "lines[1]", ""])
def test_nested_fields_and_list_items_are_named(field):
    data = {"lines": [{"itemCode": "A", "qty": 2}, {"itemCode": "B", "qty": None}], "paid": True}
    grounded = Grounded(field)
    grounded._redraft_bind(Output(Order))
    for record in (data, Order(**data)):
        assert [v.field for v in grounded(record, "2 of A")] == ["lines[1].itemCode"]


def test_python_names_work_too():
    order = Order(lines=[Line(itemCode="B", qty=1)], paid=True)
    assert [v.field for v in Grounded("lines.item_code")(order, "A")] == ["lines[0].itemCode"]


@pytest.mark.parametrize(("field", "fix"), [("lines.sku", "itemCode, qty"), ("paid", "name text")])
def test_a_field_that_cannot_be_checked_fails_at_start(field, fix):
    with pytest.raises(SetupError, match=fix):
        Grounded(field)._redraft_bind(Output(Order))


locales = st.sampled_from(["en_US", "en_GB", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "ru_RU"])


@seeded
@given(st.integers(1, 10**10), locales, st.sampled_from(["{}", "RM{}", "Total: {} €.", "合计{}元"]))
def test_any_amount_is_found_and_its_parts_are_not(cents, locale, setting):
    amount = Decimal(cents) / 100
    document = setting.format(format_decimal(amount, "#,##0.00", locale=locale))
    assert not check(amount, document)
    for other in (amount + Decimal("0.01"), amount * 100, amount % 1000, int(amount), -amount):
        assert other == amount or check(other, document)


@seeded
@given(
    st.dates(date(2000, 1, 1), date(2040, 1, 1)),
    locales | st.sampled_from(["ja_JP", "zh_CN", "pt_BR", "it_IT"]),
    st.sampled_from(["short", "medium", "long"]),
)
def test_any_date_is_found_and_the_next_day_is_not(day, locale, length):
    document = f"Due: {format_date(day, length, locale=locale)} (net)"
    assert not check(day, document)
    assert check(day + timedelta(1), document)


@seeded
@given(
    st.lists(st.text("abcéñжλ", min_size=2, max_size=6), min_size=1, max_size=4),
    st.sampled_from([" ", "\n", ", ", " - ", ""]),
    st.sampled_from(["NFC", "NFD"]),
)
def test_any_words_are_found_and_their_parts_are_not(words, gap, form):
    document = unicodedata.normalize(form, f"x {gap.join(words).upper()} y")
    assert not check(" ".join(words), document)
    assert check(" ".join(words)[:-1] + " y", document)
    assert check("".join(words)[1:] + " y", document) or len(words[0]) == 1


@seeded
@given(
    st.lists(st.sampled_from([*"0129.,-/:' e@(%\ud800²٣", "jun", "000"]), max_size=20).map("".join)
)
def test_no_document_makes_it_crash(document):
    absent = ["zzz", 8.88, date(1888, 8, 8), time(8, 8, 8)]
    assert len(check(absent, document)) == len(absent)
