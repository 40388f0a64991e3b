"""`Grounded` on text whose cells are parted by tabs."""

import pytest

from redraft_validators import Grounded

WRAPPED = "Agency:\tNorth\tAdvertiser:\tSafety Is Strength\tTotal:\t12.00\n"


def rows_and_columns(check, record, text):
    starts = (start for start, _ in check.locate(record, text).values())
    return [
        (text.count("\n", 0, at), text.count("\t", text.rfind("\n", 0, at) + 1, at))
        for at in starts
    ]


@pytest.mark.parametrize(
    ("value", "text", "passes"),
    [
        ("Safety Is Strength PAC", WRAPPED + "\t\t\tPAC", True),
        ("Safety Is Strength For All PAC", WRAPPED + "\tEast\t\tFor All\n\t\t\tPAC", True),
        ("Safety Is Strength PAC", WRAPPED + "\tEast\n\t\t\tPAC", True),
        ("Safety Is Strength PAC", WRAPPED + "\tPAC", False),
        ("Safety Is PAC", WRAPPED + "\t\t\tPAC", False),
        ("Safety Is Strength PAC", WRAPPED + "\t\t\tNo PAC", False),
        ("Rent for May", "\tRent for\n1\t\t5.00\n\tMay", True),
        ("Alice Smith", "1\tAlice\t5\n2\tSmith\t7", False),
    ],
)
def test_a_name_may_wrap_inside_its_own_cell(value, text, passes):
    assert (Grounded("name")({"name": value}, text) == []) == passes


def test_equal_amounts_stand_on_their_own_rows_and_under_their_own_heading():
    text = "Item\tPrice\tAmount\n" + "Mailbox\t5,39\t5,39\nmonthly\n" * 3
    record = {"lines": [{"price": 5.39, "amount": 5.39}] * 3}
    for field, column in (("price", 1), ("amount", 2)):
        places = rows_and_columns(Grounded(f"lines[].{field}"), record, text)
        assert places == [(1, column), (3, column), (5, column)]


@pytest.mark.parametrize(
    ("field", "text", "place"),
    [
        ("total", "Clay\t9.00\nSubtotal\t9.00\nTotal:\tRM\t9.00\nCash\t9.00", (2, 2)),
        ("grossAmount", "Clay 9.00\nAmount due 9.00", (1, 0)),
        ("total", "Price\tTotal\n9.00\t9.00", (1, 1)),
        ("other", "Clay\t9.00\nTotal\t9.00", (0, 1)),
    ],
)
def test_a_value_stands_beside_its_own_label(field, text, place):
    assert rows_and_columns(Grounded(field), {field: 9}, text) == [place]


def test_a_total_with_no_label_does_not_take_an_items_place():
    places = rows_and_columns(Grounded("sum", "items"), {"sum": 9, "items": [9]}, "9.00\n9.00")
    assert places == [(1, 0), (0, 0)]
