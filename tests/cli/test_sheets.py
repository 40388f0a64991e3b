"""Results as XLSX and CSV: quotes and pages, an inbox's pieces, and text that stays text."""

import csv
import datetime
import json
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
from pyarrow import parquet

import samples
from cluster import document_of, lines, redraft, write_app
from redraft.testing import ScriptedModel

HOSTILE = ["=1+1", "=cmd|' /c calc'!A0", "+SUM(A1)", "-2+3", "@A1", "\t=1", " =1", "#N/A", "007"]
OPEN = 'app = App(Agent("a", {"type": "object", "additionalProperties": True}))'
INBOX = """
items = Agent("items", Item, checks=[Grounded("text")])
app = App(Inbox("mail", {"item": items, "junk": None}), items)
"""


def rows_of(path, sheet="records"):
    if path.endswith(".csv"):
        with open(path, encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    headings, *rows = openpyxl.load_workbook(path)[sheet].values
    return [dict(zip(headings, each, strict=True)) for each in rows]


def test_a_documents_text_is_never_a_formula(tmp_path):
    rows = ({"id": each, "text": f"x {each}"} for each in HOSTILE)
    Path("in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))

    def answer(request):
        text = document_of(request)[2:]
        return {"value": text, "=key": [text, {text: text}], "long": f"=\uffff{'🙂' * 17_000}"}

    with ScriptedModel(answer):
        result = redraft("run", write_app(tmp_path, "a", OPEN), "in.jsonl", "--out", "all.xlsx")
    assert "9 first-try" in result.stderr, rows_of("all.xlsx")[0]["error"]
    book = openpyxl.load_workbook("all.xlsx")
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert {each.data_type for each in cells} == {"s", "n"}
    with zipfile.ZipFile("all.xlsx") as file:
        assert not any(b"<f>" in file.read(each) for each in file.namelist())
    assert [each["value"] for each in rows_of("all.xlsx")] == HOSTILE
    assert rows_of("all.xlsx")[0]["long"].endswith("[cut: Excel holds no more]")
    assert len(book.sheetnames) == 2


@pytest.mark.parametrize("out", ["all.xlsx", "all.csv"])
def test_an_inboxs_pieces_are_rows_with_their_quotes_and_pages(tmp_path, archive, out):
    Path("in.pdf").write_bytes(samples.pdf([(72, 700, "advert")], [(72, 700, "BIG  Bolt")]))
    documents = [{"kind": "junk", "pages": [1]}, {"kind": "item", "pages": [2]}]
    command = "run", write_app(tmp_path, "a", INBOX), "in.pdf", "--evidence"
    answers = {"documents": documents}, {"text": "big bolt", "count": 1}
    with ScriptedModel(*answers) as model:
        for _ in range(2):
            redraft(*command, "--out", out, "--resume")
    redraft("export", "items", "--out", f"exported-{out}", "--evidence")
    piece, whole = rows_of(out)
    assert (len(model.requests), whole["id"]) == (2, "in.pdf")
    assert (piece["agent"], piece["parent"]) == ("items", "in.pdf")
    for row in (piece, *rows_of(f"exported-{out}")):
        own = [str(row[each]) for each in ("id", "text", "text.quote", "text.page")]
        assert own == ["in.pdf#2", "big bolt", "BIG Bolt", "2"]
    assert list(piece).index("text.page") == list(piece).index("text") + 2

    with ScriptedModel(*answers):
        assert [each["id"] for each in lines(redraft(*command).stdout)] == ["in.pdf#2", "in.pdf"]


def test_dates_and_amounts_keep_their_types_at_any_depth(tmp_path):
    source = """
    import datetime, decimal

    class Node(BaseModel):
        day: datetime.date
        by_rate: dict[str, decimal.Decimal]
        account: int = 10**17 + 1
        next: "Node | None" = None

    app = App(Agent("a", Node))
    """
    node = {"day": "2027-01-02", "by_rate": {"low": "1.50"}}
    Path("in.txt").write_text("x")
    with ScriptedModel(node | {"next": node}):
        for out in ("all.xlsx", "all.parquet"):
            redraft("run", write_app(tmp_path, "a", source), "in.txt", "--out", out)
    [cells], [row] = rows_of("all.xlsx"), parquet.read_table("all.parquet").to_pylist()
    assert (row["next.day"], row["by_rate.low"]) == (datetime.date(2027, 1, 2), Decimal("1.50"))
    assert (cells["next.day"], cells["by_rate.low"]) == (datetime.datetime(2027, 1, 2), 1.5)
    assert cells["account"] == "100000000000000001"


def test_a_workbook_has_only_sheets_that_excel_opens(tmp_path):
    Path("in.txt").write_text("x")
    with ScriptedModel({"History": [1]} | {f"list {number}": [1] for number in range(60)}):
        redraft("run", write_app(tmp_path, "a", OPEN), "in.txt", "--out", "all.xlsx")
    titles = openpyxl.load_workbook("all.xlsx").sheetnames
    assert (titles[1], len(titles), rows_of("all.xlsx")[0]["list 59"]) == ("History_", 51, "[1]")
