"""What a check sees of a message, and what a final message says of where it came from."""

import hashlib
import json

from cluster import document_of, good, is_correction, lines
from redraft.testing import Reply, ScriptedModel

FACTS = ("model", "prompt", "document-sha256", "input-tokens", "output-tokens")


def facts(end):
    return {
        name: end.headers[key].decode()
        for name in FACTS
        if (key := f"redraft-{name}") in end.headers
    }


def test_a_check_sees_the_same_message_on_every_hop(broker):
    app = broker.app("""
        import json

        def check(item, document):
            headers = {name: value.hex() for name, value in document.headers.items()}
            seen = [document.id, document.key.decode(), headers, document.value]
            print(json.dumps(seen), file=open("seen", "a"), flush=True)
            if item.count == 1:
                yield Violation("count", "is too low")

        app = App(Agent(NAME, Item, checks=[check]))
    """)
    headers = [("team", b"\xff"), ("content-type", b"j"), ("none", None), ("redraft-id", b"i")]
    with ScriptedModel({"text": "", "count": 1}, Reply(status=503), {"text": "", "count": 2}):
        broker.worker(app)
        broker.send('{"n": 1}', key="k", headers=headers)
        [end] = broker.ends(1)
    seen = ["i", "k", {"team": "ff", "content-type": "6a", "none": ""}, {"n": 1}]
    assert lines((broker.folder / "seen").read_text()) == [seen, seen]
    assert [name for name in end.headers if "content" in name] == []
    assert all("content-type" not in hop.headers for hop in broker.read("retry", "backoff"))


def test_every_final_message_says_where_it_came_from(broker):
    app = broker.app("""
        fallback = lambda context: 0 if context.document == "fallback" else None
        app = App(Agent(NAME, Item, max_retries=1, fallback=fallback))
    """)

    def answer(request):
        record = good(request) | {"count": is_correction(request) * (document_of(request) == "ok")}
        choices = [{"message": {"content": json.dumps(record)}}]
        usage = {"prompt_tokens": 100, "completion_tokens": 7}
        return Reply(body={"model": "small-2026-01", "choices": choices, "usage": usage})

    values = {"ok": b"\xef\xbb\xbfok", "fallback": b"fallback", "dead": b"dead", "binary": b"\xff"}
    with ScriptedModel(answer):
        broker.worker(app)
        for id, value in values.items():
            broker.send(value, headers={"redraft-id": id, "redraft-model": "forged"})
        ends = {end.id: facts(end) for end in broker.ends(4)}
    for id, value in values.items():
        assert ends[id].pop("document-sha256") == hashlib.sha256(value).hexdigest()
    assert ends.pop("binary") == {}
    assert len({end.pop("prompt") for end in ends.values()}) == 1
    called = {"model": "small-2026-01", "input-tokens": "200", "output-tokens": "14"}
    assert list(ends.values()) == [called] * 3
