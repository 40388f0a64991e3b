"""What a reviewer types, as a record."""

import datetime
import json
from decimal import Decimal

import pytest
from pydantic import BaseModel, computed_field, field_validator

from redraft.screen import form
from redraft_validators import Output


@pytest.mark.parametrize(
    ("text", "locale", "meant"),
    [
        ("1.280", "de_DE", 1280),
        ("1,285", "de_DE", 1.285),
        ("1.285", "en_US", 1.285),
        ("1.280", None, None),
        ("2.125", "de_DE", 2.125),
        ("€ 7,50", None, 7.5),
        ("RM12.50", None, 12.5),
        ("12 EUR", None, 12),
        ("5kg", None, 5),
        ("1O", None, None),
        ("1OO", None, None),
        ("l2", None, None),
        ("14.10x", None, None),
    ],
)
def test_a_picked_number_means_one_thing_however_often_it_is_read(text, locale, meant):
    output = Output({"type": "object", "properties": {"n": {"type": "number"}}})
    texts, draft = {"n": text}, {"n": 2.125}
    for _ in range(2):
        typed = form.Typed(output.shape, texts | {"unlisted": "1"}, locale, draft)
        read = None if typed.unclear else output.read(json.dumps(typed.record), "").data
        assert read == (meant and {"n": meant, "unlisted": 1})
        texts = typed.texts


class Dated(BaseModel):
    on: datetime.date


@pytest.mark.parametrize(
    ("text", "locale", "read", "offered"),
    [
        ("4/5/27", None, None, {"2027-04-05", "2027-05-04"}),
        ("4/5/27", "en_GB", "2027-05-04", set()),
        ("4 May 98", None, "1998-05-04", set()),
        ("4 May 1927", None, "1927-05-04", set()),
        ("4th October 2027", None, "2027-10-04", set()),
        ("4OCT2027", None, "2027-10-04", set()),
        ("1O May 2027", None, None, set()),
    ],
)
def test_a_date_is_read_or_its_likely_readings_are_offered(text, locale, read, offered):
    typed = form.Typed(Output(Dated).shape, {"on": text}, locale, None)
    assert (None if typed.unclear else typed.record["on"]) == read
    assert set(typed.readings.get("on", ())) == offered


class Priced(BaseModel):
    code: str
    price: Decimal
    weight: float = 1
    note: str | None = None
    tags: list[str] = ["new"]

    @field_validator("code")
    @classmethod
    def shout(cls, code):
        return code.upper()

    @computed_field
    def cents(self) -> int:
        return int(self.price * 100)


@pytest.mark.parametrize(
    ("given", "changes"),
    [
        ({"code": "A", "weight": 2, "tags": []}, {}),
        ({"code": "a", "weight": 2, "tags": ["x"]}, {"code": '"A"'}),
        ({"code": "A"}, {"weight": "1.0", "tags[0]": '"new"'}),
    ],
)
def test_whatever_would_go_out_other_than_it_was_typed_is_named(given, changes):
    output, given = Output(Priced), given | {"price": "1.50"}
    data = output.read(json.dumps(given), "").data
    assert form.changes(output.shape, given, data) == changes | {"cents": "150"}
