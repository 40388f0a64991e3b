"""A replay sends the document itself, or says why it does not."""

import samples
from cluster import good, texts
from redraft.testing import ScriptedModel


def test_a_letter_whose_input_was_made_anew_does_not_send_another_document(kafka):
    kafka.create("dead-letter", config={"max.message.bytes": "1500"})
    with ScriptedModel({"escalate": "no"}):
        worker = kafka.worker()
        kafka.send(samples.pdf(samples.INVOICE) + b"%" * 2000, partition=0)
        kafka.ends(1)
        worker.stop()
    kafka.delete("input")
    kafka.send("another tenant's", partition=0)
    refused = kafka.run("dead-letters", "replay", kafka.name)
    assert (refused.returncode, "origin differs" in refused.stderr) == (1, True)
    assert len(kafka.read("input")) == 1


def test_a_version_that_its_key_has_outlived_is_left_unless_forced(kafka):
    app = kafka.app("app = App(Agent(NAME, Item, source=Source(NAME + '.raw', ordered=True)))")
    for key, value in (("deleted", "old"), ("deleted", None), ("current", "only")):
        kafka.send(value, kind="raw", key=key, headers={"redraft-id": key})
    answers = [{"escalate": "no"}]
    with ScriptedModel(lambda request: answers[0] if answers else good(request)):
        kafka.worker(app)
        kafka.ends(3)
        answers.clear()
        left = kafka.run("dead-letters", "replay", kafka.name)
        assert (left.returncode, left.stdout) == (1, "current\n")
        assert "deleted: not sent: a later message of its key exists" in left.stderr
        refused = kafka.resolve(app, {"id": "deleted", "record": {"text": "x", "count": 1}})
        assert "would replace a newer one" in refused.stderr
        assert kafka.run("dead-letters", "replay", kafka.name, "--force").stdout == "deleted\n"
        ends = kafka.ends(5)
    assert texts(end for end in ends if end.kind == "validated" and end.value) == ["old", "only"]
