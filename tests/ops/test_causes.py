"""The page, in Chromium, and `redraft status` each name what holds documents back."""

import json

import pytest
from playwright.sync_api import expect

import services
from cluster import good, is_correction
from redraft.testing import Reply, ScriptedModel


def cause(broker):
    return json.loads(broker.run("status", broker.name, "--json").stdout)["verdict"]["cause"]


@pytest.mark.parametrize(
    ("answer", "settings", "named", "words"),
    [
        (
            good,
            {"tokens_per_minute": 10, "burst_seconds": 3600},
            "budget",
            "wait for REDRAFT_TOKENS_PER_MINUTE",
        ),
        (Reply(status=401), {}, "held", "the key was refused"),
        ({"text": "x", "count": 0}, {}, "prompt", "most on the field count"),
        (
            lambda r: Reply(good(r), delay_seconds=1),
            {"max_in_flight": 2},
            "workers",
            "Too few workers",
        ),
        (Reply(status=503), {}, "provider", "calls keep failing"),
        (Reply(delay_seconds=100), {"max_in_flight": 2}, "silent", "No call has been answered"),
        (Reply("", finish_reason="content_filter"), {}, "refused", "content filter"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_the_page_and_status_name_the_cause(broker, page, answer, settings, named, words):
    broker.send(*map(str, range(400)))
    with ScriptedModel(answer):
        page.goto(broker.worker(**settings).url)
        expect(page.locator("#verdict")).to_contain_text(words)
        assert cause(broker) == named
        assert words in broker.run("status", broker.name).stdout.replace("`", "")


def test_the_page_shows_the_flow_and_no_document_text(broker, page):
    app = broker.app("""
        def leaky(item, document):
            if item.count == 2:
                yield Violation(document, document, rule=document)
        app = App(Agent(NAME, Item, checks=[leaky]))
    """)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    with ScriptedModel(
        lambda request: good(request) | {"count": 1 if is_correction(request) else 2}
    ):
        worker = broker.worker(app)
        broker.send(*["<img src=x> private"] * 7)
        page.goto(worker.url)
        expect(page.locator("#topic-validated b")).to_have_text("7")
        expect(page.locator("#topic-retry b")).to_have_text("7")
        expect(page.locator("#headline")).to_have_text("Idle")
        expect(page.locator("#rules td").last).to_have_text("7")
        expect(page.locator("#chart-ends polyline")).to_have_count(3)
        for shown in (
            page.content(),
            worker.get("/page/data")[1],
            worker.get("/metrics")[1],
            worker.log,
        ):
            assert "private" not in shown
        assert errors == []
        assert all(each.url.startswith(worker.url) and each.method == "GET" for each in requests)
        worker.stop()
    expect(page.locator("#headline")).to_have_text("This worker does not answer")
    assert cause(broker) == "no_worker"


def test_status_finds_the_group_of_an_apps_second_agent(kafka):
    with ScriptedModel(good):
        kafka.worker(kafka.app('app = App(Agent(NAME + "1", Item), Agent(NAME, Item))'))
        kafka.send("a", "b")
        kafka.ends(2)
        services.until(lambda: cause(kafka) == "idle")
        status = json.loads(kafka.run("status", kafka.name, "--json").stdout)
    assert (status["group"], status["lag"], status["counts"]["validated"]) == (
        f"{kafka.name}1",
        0,
        2,
    )
