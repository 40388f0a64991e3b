"""The worker's page in Chromium, and `status`: neither looks well while documents are held."""

import json
import re

from playwright.sync_api import expect

from cluster import good
from redraft.testing import Reply, ScriptedModel
from screens import PHONE, PLAIN, another, assert_looks_right, queued
from services import until


def headlines_until(page, last):
    """Each headline and detail that the page shows, until that one."""
    seen = []
    while not seen or not seen[-1].startswith(last):
        seen.append(" ".join(page.locator("#verdict").inner_text().split()))
        page.wait_for_timeout(200)
        assert len(seen) < 300, seen[-1]
    return " ".join(dict.fromkeys(seen))


def test_a_step_that_hangs_and_one_whose_service_is_down_are_named(broker, page):
    app = broker.app("""
        async def book(context):
            await asyncio.sleep(3600 if "hang" in context.document else 0)
        def pay(context):
            raise Unavailable("the bank is closed")
        app = App(
            Workflow(NAME, Agent("read", Item), Step("book", book)),
            Workflow(NAME + "2", Step("pay", pay)),
        )
    """)
    with ScriptedModel(good):
        page.goto(f"{broker.worker(app).url}/#{broker.name}")
        broker.send("hang 1", "hang 2")
        broker.send("a", kind=f"{broker.name}2.input")
        expect(page.locator("#running")).to_contain_text("the step book")
        headline = page.locator("#headline")
        until(lambda: broker.send("fine") or headline.text_content() == "Documents are held")
        expect(page.locator("#detail")).to_contain_text("2 documents in the step book for up to")
        expect(page.locator("#detail code").first).to_have_text("book")
        assert "the step `book`" in broker.run("status", broker.name).stdout
        assert_looks_right(page, "page-held")

        page.locator("#topic-input b").select_text()
        broker.send("one more")
        expect(page.locator(".paused")).to_contain_text("Flow between topics")
        link = page.locator("#agents a").last
        link.focus()
        page.keyboard.press("Enter")
        expect(page.locator("#detail")).to_contain_text(
            "The step pay finds its service unavailable"
        )
        expect(page.locator("#topic-input b")).to_have_text("1")
        expect(link).to_be_focused()
        assert "check" not in page.locator("#verdict").inner_text().lower()


def test_each_worker_is_known_through_a_start_a_bad_key_a_drain_and_a_kill(kafka, page):
    limits = {"session_timeout_seconds": 20, "tokens_per_minute": 600_000}
    with ScriptedModel(lambda request: Reply(good(request), delay_seconds=6)):
        first = kafka.start(**limits)
        until(lambda: first.get("/")[0])
        page.goto(first.url)
        assert "killed" not in (said := headlines_until(page, "Idle"))
        assert "stopped reporting" not in said

        with ScriptedModel(Reply(status=401)):
            second = kafka.worker(**limits)
            until(lambda: page.locator("#workers tr").count() == 3)
            expect(page.locator("#budget")).to_contain_text("part of it300,000 tokens a minute")
            for partition in (0, 1):
                kafka.send("a", partition=partition)
            expect(page.locator("#detail")).to_contain_text(f":{second.port} (1 of 2 workers)")
            expect(page.locator("#detail")).to_contain_text("the model scripted at")
            second.stop()
        said = headlines_until(page, "Documents are flowing")
        assert "reported" not in said

        third = kafka.worker(**limits)
        until(lambda: page.locator("#workers").inner_text().count("ok") == 2)
        third.kill()
        expect(page.locator("#headline")).to_have_text("Some partitions have no worker")
        expect(page.locator("#detail")).to_contain_text("3 of 6 partitions stand still")
        expect(page.locator("#workers")).to_contain_text(f":{third.port}not reporting")
        assert f":{third.port}` has not reported" in kafka.run("status", kafka.name).stdout

        for partition in (0, 1):
            kafka.send("b", partition=partition)
        expect(page.locator("#running")).to_contain_text("a call of")
        first.process.terminate()
        expect(page.locator("#headline")).to_have_text("This worker is stopping")


def test_a_tenant_at_its_cap_is_named_with_its_limit_and_its_documents_age(kafka, redis, page):
    limits = {"acme-industries-of-the-north": {"tokens_per_day": 3000}}
    settings = {"tenant_header": "tenant", "tenant_limits": json.dumps(limits)}
    app = kafka.app("app = App(Agent(NAME, Item, max_output_tokens=1000))")
    with ScriptedModel(good):
        page.goto(kafka.worker(app, redis_url=redis.url, **settings).url)
        kafka.send(*map(str, range(40)), headers={"tenant": next(iter(limits))})
        for said in ("acme-industries-of-the-north", "tokens_per_day of 3,000", "00:00 UTC"):
            expect(page.locator("#detail")).to_contain_text(said)
            expect(page.locator("#tenants")).to_contain_text(said)
        expect(page.locator("#partitions")).to_contain_text(
            re.compile(r"\.parkedup to \d+ a partition, oldest [6-9] s")
        )
        said = kafka.run("status", kafka.name).stdout
        assert re.search(r"acme\S+ +\d+ +`tokens_per_day` of 3,000 +\S+ 00:00 UTC", said)
        assert_looks_right(page, "page-tenant")
        page.set_viewport_size(PHONE)
        # A word that is broken has a box on each of two lines.
        boxes = page.locator("#tenants code, #steps td:first-child").evaluate_all(
            """cells => cells.map((cell) => {
                const text = new Range();
                text.selectNodeContents(cell);
                return text.getClientRects().length;
            })"""
        )
        assert set(boxes) == {1}


def test_eight_dead_letters_of_eight_are_said_even_after_a_restart(broker, page):
    with ScriptedModel({"escalate": "no"}):
        page.goto((worker := broker.worker()).url)
        broker.send(*"abcdefgh")
        expect(page.locator("#detail")).to_contain_text("gave up, most as escalated")
        broker.ends(8)
        worker.stop()
        broker.worker(http_port=worker.port)
        expect(page.locator("#detail")).to_contain_text("8 of 8 that ended are dead letters")


def test_the_groups_share_outlasts_a_restart_on_both_screens_and_in_status(broker, page):
    source = PLAIN.replace("Review(0)", "Review()")
    app, worker = queued(broker, source, {"escalate": "no"}, "hard")
    worker.stop()
    with ScriptedModel(good):
        worker = broker.worker(app)
        broker.send(*"abc")
        broker.ends(3)
        worker.stop()
        said = broker.run("status", broker.name).stdout
        assert re.search(r"Waiting for a person: 1, the oldest for \d+ s", said)
        assert "Automatic so far: 75%: 3 of 4" in said
        review = json.loads(broker.run("status", broker.name, "--json").stdout)["review"]
        assert (review["waiting"], review["automatic"], review["documents"]) == (1, 3, 4)
        page.goto(broker.worker(app).url)
    expect(page.locator("#review")).to_contain_text("75%: 3 of 4")
    screen = another(page, broker.screen(app).url)
    expect(screen.locator("#figures")).to_contain_text("75%: 3 of 4")
