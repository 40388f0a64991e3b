"""Random tables with empty and merged cells. Moving a value to another column changes the text."""

import io
import random

import docx
import pytest

from reading import cells, mail_text, text_of
from samples import mail, pdf

NAMES = ["Date", "Item", "Debit", "Credit", "Balance", "Tax", "Notes"]
# Of Helvetica at 12 points.
WIDTHS = {" ": 3.336, ".": 3.336, ",": 3.336}


def table(chance):
    """Rows of (column, span, text). The first is the heading."""
    count = chance.randint(3, 6)
    rows = [[(at, 1, name) for at, name in enumerate(chance.sample(NAMES, count))]]
    for _ in range(chance.randint(1, 7)):
        row, at = [], 0
        while at < count:
            span = min(chance.choice([1, 1, 1, 1, 2, 3]), count - at)
            amount = f"{chance.randint(1, 10 ** chance.randint(1, 6)) / 100:,.2f}"
            text = "Carried over"[: 6 * span] if span > 1 else amount if at else "Rent"
            row.append((at, span, text if chance.random() < 0.6 else ""))
            at += span
        rows += [row] * any(text for *_, text in row)
    return rows


def moves(rows):
    """The table, with one value in each empty column of its row in turn."""
    for number, row in enumerate(rows[1:], 1):
        for source in (each for each in row if each[2] and each[1] == 1):
            for target in (each for each in row if not each[2] and each[1] == 1):
                swapped = {source: (*source[:2], ""), target: (*target[:2], source[2])}
                yield [
                    *rows[:number],
                    [swapped.get(each, each) for each in row],
                    *rows[number + 1 :],
                ]


def as_pdf(rows, chance):
    width, pitch = chance.randint(62, 88), chance.randint(14, 30)
    # How far to the right a heading and an amount stand in their cells.
    heading, amounts = chance.choice([(0, 0), (0, 1), (1, 1), (0.5, 1), (0.5, 0.5)])
    page = [(40, 800, "Harbour Bank"), (400, 800, "Statement 12"), (40, 785, "1 High Street")]
    for number, row in enumerate(rows):
        for at, _, text in row:
            share = heading if number == 0 else amounts * text[:1].isdigit()
            room = width - 14 - sum(WIDTHS.get(letter, 6.672) for letter in text)
            page.append((round(40 + at * width + share * room, 2), 720 - pitch * number, text))
    return text_of(pdf(page)).split("\n", 2)[2]


def as_docx(rows, _):
    document = docx.Document()
    grid = document.add_table(len(rows), len(rows[0]))
    for own, row in zip(grid.rows, rows, strict=True):
        places = own.cells
        for at, span, text in row:
            (places[at].merge(places[at + span - 1]) if span > 1 else places[at]).text = text
    document.save(file := io.BytesIO())
    return text_of(file.getvalue())


def as_html(rows, _):
    lines = ("".join(f"<td colspan={span}>{text}" for _, span, text in row) for row in rows)
    return mail_text(mail(html=f"<table><tr>{'<tr>'.join(lines)}</table>")).partition("\n\n")[2]


@pytest.mark.parametrize(("read", "seeds"), [(as_pdf, 150), (as_docx, 10), (as_html, 40)])
def test_each_value_stands_in_its_column_so_that_moving_it_changes_the_text(read, seeds):
    for seed in range(seeds):
        rows = table(chance := random.Random(seed))
        moved = list(moves(rows))
        texts = []
        for each in (rows, *chance.sample(moved, min(len(moved), 3))):
            texts.append(read(each, random.Random(seed)))
            found = [
                [(at, text) for at, text in enumerate(row) if text] for row in cells(texts[-1])
            ]
            assert found == [[(at, text.strip()) for at, _, text in row if text] for row in each], (
                seed
            )
        assert len(set(texts)) == len(texts), seed
