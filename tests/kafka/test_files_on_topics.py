"""Files and long documents through a worker, with a folder or an S3 server as the store."""

import json
import random
from pathlib import Path

import pytest

import samples
import services
from cluster import ENDS, calls, good, texts, wrong_at_first
from redraft.settings import Settings
from redraft.store import store_for
from redraft.testing import ScriptedModel
from services import until

REFERENCE = {"content-type": "text/uri-list"}
# A PDF ignores what follows its end.
LARGE_PDF = samples.pdf(samples.INVOICE) + b"%" + random.Random(0).randbytes(10**6).hex().encode()


@pytest.fixture
def folder(broker, tmp_path):
    (store := tmp_path / "store").mkdir()
    broker.settings["document_store"] = store.as_uri()
    return store


def test_a_file_is_read_once_and_its_record_has_its_evidence(broker):
    app = "app = App(Agent(NAME, Item, checks=[Grounded('text')], evidence=True))"
    with ScriptedModel({"text": "INV-9", "count": 1}, {"text": "INV-20417", "count": 1}):
        broker.worker(broker.app(app))
        broker.send(samples.pdf(samples.INVOICE))
        (end,) = broker.ends(1)
    place = json.loads(end.headers["redraft-evidence"])["text"]
    assert samples.INVOICE_TEXT[place["start"] : place["end"]] == end.json["text"] == "INV-20417"
    assert (place["page"], place["box"][0]) == (1, pytest.approx(400 / 595, abs=0.01))
    (hop,) = broker.read("retry")
    assert b"%PDF" not in hop.value


def test_a_dead_letter_keeps_its_file_for_a_replay(broker):
    with ScriptedModel({"text": "x", "count": 0}, good) as model:
        first = broker.worker(broker.app("app = App(Agent(NAME, Item, max_retries=0))"))
        broker.send(samples.word(), b"%PDF-1.4\n\0")
        reasons = sorted(end.json["reason"] for end in broker.ends(2))
        assert (reasons, len(model.requests)) == (["retries_exhausted", "unreadable"], 1)
        replayed = broker.run(
            "dead-letters", "replay", broker.name, "--reason", "retries_exhausted"
        )
        assert replayed.returncode == 0, replayed.stderr
        (record,) = (end for end in broker.ends(3) if end.kind == "validated")
    assert "INV-20417" in record.json["text"], first.log


def test_only_the_store_is_opened(broker, folder, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("hunter2")
    (folder / "link.txt").symlink_to(secret)
    (folder / "a b.txt").write_text("inside")
    uris = [secret.as_uri(), f"{folder.as_uri()}/../secret.txt", f"{folder.as_uri()}/link.txt"]
    uris += [f"{folder.as_uri()}/gone.pdf", (folder / "a b.txt").as_uri() + "\r\n"]
    with ScriptedModel(good) as model:
        broker.worker()
        broker.send(*uris, headers=REFERENCE)
        ends = broker.ends(5)
    assert calls(model) == {"inside": 1}
    errors = sorted(end.json["error"] for end in ends if end.kind == "dead-letter")
    assert ["not under" in error for error in errors].count(True) == 3
    assert ["no such file" in error for error in errors].count(True) == 1


def test_a_large_file_goes_through_s3_and_waits_out_its_outage(kafka, tmp_path, monkeypatch):
    Path("large.pdf").write_bytes(LARGE_PDF)
    s3 = services.S3(tmp_path)
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    kafka.settings["document_store"] = s3.url
    with s3:
        assert kafka.run("publish", kafka.name, "large.pdf").returncode == 0
    with ScriptedModel(wrong_at_first):
        worker = kafka.worker()
        kafka.send("plain")
        assert texts(kafka.ends(1)) == ["plain"]
        until(lambda: "REDRAFT_DOCUMENT_STORE fails" in worker.log)
        with s3:
            assert texts(kafka.ends(2)) == [samples.INVOICE_TEXT, "plain"]
    assert max(len(each.value) for each in kafka.read("input", "retry", *ENDS)) < 10_000
    assert s3.variables["AWS_SECRET_ACCESS_KEY"] not in worker.log


def test_publish_names_the_store_for_a_file_that_no_message_holds(kafka):
    Path("large.pdf").write_bytes(LARGE_PDF)
    result = kafka.run("publish", kafka.name, "large.pdf")
    assert (result.returncode, "set REDRAFT_DOCUMENT_STORE" in result.stderr) == (1, True)


def test_what_was_not_read_is_counted_on_the_record_after_a_correction(broker):
    files = {"a.pdf": samples.pdf(samples.INVOICE), "a [1.exe": b"\0", "b.exe": b"\0"}
    with ScriptedModel(wrong_at_first):
        broker.worker()
        broker.send(samples.zipped(files), samples.pdf(samples.INVOICE))
        ends = broker.ends(2)
    assert {end.headers["redraft-attempts"] for end in ends} == {b"2"}
    assert {end.headers.get("redraft-unread") for end in ends} == {b"2", None}


async def test_s3_deletes_a_file_once_and_a_folder_without_its_neighbours(tmp_path, monkeypatch):
    with services.S3(tmp_path) as s3:
        for name, value in s3.variables.items():
            monkeypatch.setenv(name, value)
        store = store_for(Settings(_env_file=None, document_store=s3.url))
        for name in ("work/a/1", "work/a/2", "work/ab/1", "work/one"):
            await store.put(name, b"x")
        assert [await store.delete("work/one") for _ in range(2)] == [True, False]
        await store.delete_under("work/a")
        assert await store.names_under("work") == ["work/ab/1"]
