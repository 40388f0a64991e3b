"""`run`, `eval` and `--estimate` on folders and files, and what `--out` writes."""

import csv
import datetime
import json
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from pyarrow import parquet

import samples
from cluster import ROOT, calls, document_of, good, is_correction, lines, redraft, write_app
from redraft.testing import Reply, ScriptedModel
from services import until

INVOICES = ROOT / "examples/invoices.py"
LABELS = {
    row["expected"]["supplier"]: row["expected"]
    for row in lines((ROOT / "examples/invoices.jsonl").read_text())
}


def labelled(request):
    return LABELS[request["messages"][-1]["content"].partition("\n")[0]]


def rows(*texts):
    Path("rows.jsonl").write_text(
        "".join(json.dumps({"id": str(n), "text": text}) + "\n" for n, text in enumerate(texts))
    )
    return "rows.jsonl"


def sheet(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_folder_gives_one_line_for_each_file_in_it(tmp_path):
    Path("inbox/march").mkdir(parents=True)
    for name, data in {
        "a.pdf": samples.pdf(samples.INVOICE),
        "broken.pdf": b"%PDF-1.4\n\0",
        "march/b.DOCX": samples.word(),
        "march/c.eml": bytes(samples.mail()),
        "d.txt": b"plain",
        ".DS_Store": b"\0",
        "~$lock.docx": b"\0",
    }.items():
        Path("inbox", name).write_bytes(data)
    with ScriptedModel(good) as model:
        for _ in range(2):
            result = redraft("run", write_app(tmp_path, "a"), "inbox", "--out", "inbox/all.jsonl")
            assert result.returncode == 0, result.stderr
    written = lines(Path("inbox/all.jsonl").read_text())
    assert [(each["id"], each["reason"]) for each in written] == [
        ("inbox/a.pdf", None),
        ("inbox/broken.pdf", "unreadable"),
        ("inbox/d.txt", None),
        ("inbox/march/b.DOCX", None),
        ("inbox/march/c.eml", None),
    ]
    assert written[0]["record"]["text"] == samples.INVOICE_TEXT
    assert len(model.requests) == 2 * 4


def test_evidence_gives_the_page_and_the_box():
    with ScriptedModel(labelled):
        result = redraft("run", INVOICES, ROOT / "examples/invoices/fernhill.pdf", "--evidence")
    number = json.loads(result.stdout)["evidence"]["number"]
    assert (number["page"], number["end"] - number["start"]) == (1, len("FT-20417"))
    assert number["box"] == pytest.approx([220 / 595, 133 / 842, 272 / 595, 143 / 842], abs=0.006)


def test_parquet_keeps_the_types_of_the_record():
    with ScriptedModel(labelled):
        redraft("run", INVOICES, ROOT / "examples/invoices", "--out", "all.parquet")
    first, second = parquet.read_table("all.parquet").to_pylist()
    assert (first["date"], first["total"]) == (datetime.date(2026, 3, 12), Decimal("1280.50"))
    assert (second["number"], second["status"]) == ("LP-0932", "validated")


def test_text_in_a_csv_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "-2+3", "+44 20", "\t=1", 'a;=1,"b"\nc', "-3.50", "Zoë"]
    with ScriptedModel(good):
        redraft("run", write_app(tmp_path, "a"), rows(*texts), "--out", "all.csv")
    assert [row["text"] for row in sheet("all.csv")] == [f"'{t}" for t in texts[:5]] + texts[5:]


def test_eval_and_estimate_take_rows_that_name_files():
    file = ROOT / "examples/invoices.jsonl"
    with ScriptedModel(labelled) as model:
        estimate = redraft("run", INVOICES, file, "--estimate")
        assert (estimate.returncode, model.requests) == (0, [])
        scores = json.loads(redraft("eval", INVOICES, file, "--json").stdout)
    assert "2 documents" in estimate.stdout + estimate.stderr
    assert (scores["correct"], scores["wrong"]) == (2, 0)


def test_resume_after_ctrl_c_pays_for_nothing_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("REDRAFT_MAX_IN_FLIGHT", "4")
    texts = [f"document {n}" for n in range(24)]
    command = ["run", write_app(tmp_path, "a"), rows(*texts), "--out", "all.csv"]

    def mended(request):
        return Reply(good(request) | {"count": int(is_correction(request))}, delay_seconds=0.15)

    with ScriptedModel(mended) as model:
        process = subprocess.Popen([sys.executable, "-m", "redraft", *map(str, command)])
        until(lambda: len(model.requests) > 10)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
        assert len(sheet("all.csv")) < 24
        assert "add --resume" in redraft(*command).stderr
        assert redraft(*command, "--resume").returncode == 0
        assert calls(model) == dict.fromkeys(texts, 2)
        ended = [(row["text"], row["attempts"]) for row in sheet("all.csv")]
        assert ended == [(text, "2") for text in texts]

        rows("changed", *texts[1:], "new")
        model.requests.clear()
        redraft(*command, "--resume")
    assert set(map(document_of, model.requests)) == {"changed", "new"}
    assert [row["text"] for row in sheet("all.csv")] == ["changed", *texts[1:], "new"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--resume", "--resume needs --out"),
        ("--out all.ods", "must end in .jsonl, .csv, .xlsx or .parquet"),
        ("--out rows.jsonl", "must not be one of the files"),
        ("--out nowhere/all.csv", "there is no folder nowhere"),
    ],
)
def test_an_output_that_cannot_be_is_refused_before_any_call(arguments, said, tmp_path):
    with ScriptedModel(good) as model:
        result = redraft("run", write_app(tmp_path, "a"), rows("x"), *arguments.split())
    assert said in result.stderr
    assert (result.returncode != 0, model.requests) == (True, [])


def test_results_outlive_a_run_that_fails_and_another_spelling_of_their_folder(tmp_path):
    Path("inbox").mkdir()
    Path("inbox/a.txt").write_text("paid for")
    app = write_app(tmp_path, "a")
    with ScriptedModel(good, Reply(status=401)) as model:
        redraft("run", app, "inbox", "--out", "all.csv")
        assert redraft("run", app, "inbox", "--out", "all.csv").returncode == 1
        asked = len(model.requests)
        assert (
            redraft("run", app, tmp_path / "inbox", "--out", "all.csv", "--resume").returncode == 0
        )
    assert ([row["text"] for row in sheet("all.csv")], len(model.requests)) == (["paid for"], asked)
