"""The worker's page in Chromium, through restarts, a proxy, failing steps and a small screen."""

import contextlib
import re
import subprocess
import time
from itertools import pairwise

from playwright.sync_api import expect

from cluster import good
from redraft.testing import Reply, ScriptedModel
from services import free_port, is_listening, program, until

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log; events {}
http {
  access_log off;
  server {
    listen 127.0.0.1:%d;
    location /redraft/ { proxy_pass %s/; }
    error_page 502 @down;
    location @down { default_type application/json; return 502 '{"agents": []}'; }
  }
}
"""


@contextlib.contextmanager
def nginx(folder, upstream):
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX % (port, upstream))
    with subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf"]) as server:
        try:
            until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}/redraft/"
        finally:
            server.kill()


def headlines(page, seconds, meanwhile=lambda: None):
    seen, deadline = set(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        meanwhile()
        seen.add(page.locator("#headline").text_content())
        page.wait_for_timeout(500)
    return seen


def test_behind_a_proxy_old_figures_never_look_live(kafka, page, tmp_path):
    tabs, body = page.locator("#agents a"), page.locator("body")
    with ScriptedModel(good):
        first = kafka.worker(session_timeout_seconds=10)
        with nginx(tmp_path, first.url) as address:
            page.goto(address)
            kafka.send("a")
            expect(page.locator("#headline")).to_have_text("Documents are flowing")
            assert headlines(page, 4, lambda: kafka.send("one more")) == {"Documents are flowing"}

            first.kill()
            expect(page.locator("#detail")).to_contain_text(re.compile(r"lost at \d\d:\d\d"))
            expect(body).to_contain_class("stale")
            both = kafka.app('app = App(Agent(NAME + "2", Item), Agent(NAME, Item), name=NAME)')
            second = kafka.start(both, http_port=first.port)
            expect(tabs).to_have_text([f"{kafka.name}2", kafka.name])
            while second.get("/readyz")[0] != 200:
                assert not headlines(page, 0.1) & {"No worker is running", "Documents are flowing"}
            expect(body).not_to_contain_class("stale")

            second.stop()
            kafka.start(http_port=first.port)
            expect(tabs).to_have_text([kafka.name])
            expect(page.locator("#topic-validated b")).not_to_have_text("0")


def test_a_failing_step_is_named_first_even_on_another_tab_and_a_small_screen(broker, page):
    app = broker.app("""
        steps = [Step(f"step-{n}", lambda context: 1) for n in range(11)]
        last = Step("book", lambda context: 1 / 0, on_error=backoff(Exception), max_retries=9)
        app = App(Workflow(NAME, *steps, last), Agent(NAME + "2", Item))
    """)
    with ScriptedModel(good):
        page.set_viewport_size({"width": 320, "height": 600})
        page.goto(f"{broker.worker(app).url}/#{broker.name}2")
        broker.send(*"abcde")
        expect(page.locator("#others")).to_have_text(f"{broker.name}: A step or a check is failing")
        expect(page.locator("#headline")).to_have_text("Idle")
        page.locator("#others a").click()
        expect(page.locator("#detail")).to_contain_text(re.compile("[Tt]he step book raised"))
        expect(page.locator("#steps td").first).to_have_text("book")
        expect(page.locator("#steps tr")).to_have_count(13)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    edges = page.locator("#steps th").evaluate_all(
        """cells => cells.map((cell) => {
            const text = new Range();
            text.selectNodeContents(cell);
            return [text.getBoundingClientRect().left, text.getBoundingClientRect().right];
        })"""
    )
    assert all(right + 4 < left for (_, right), (left, _) in pairwise(edges))


def test_figures_have_units_are_not_rounded_to_all_and_stay_selected(broker, page):
    # Slow enough for the limit on calls to be seen doubling.
    with ScriptedModel(lambda request: Reply(good(request), delay_seconds=2)):
        # First, since documents that wait through a slow start show as a handover.
        page.goto(broker.worker().url)
        broker.send("", *map(str, range(400)))
        expect(page.locator("#headline")).to_have_text("Documents are flowing")
        assert headlines(page, 5) == {"Documents are flowing"}
        expect(page.locator("#topic-validated")).to_contain_text("40099.8% of ended")
        expect(page.locator("#budget")).to_contain_text(re.compile(r"0 tokens of [\d,]+ tokens"))
        page.locator("#topic-validated b").select_text()
        page.wait_for_timeout(2500)
        assert page.evaluate("getSelection().toString()") == "400"


def test_fallbacks_for_want_of_budget_are_named_for_that_agent_alone(broker, page):
    app = broker.app("""
        app = App(Agent(NAME + "2", Item), Agent(NAME, Item, fallback=lambda context: {}))
    """)
    limits = {"tokens_per_minute": 10, "burst_seconds": 3600, "max_budget_wait_seconds": 0}
    broker.send(*map(str, range(30)))
    with ScriptedModel(good):
        page.goto(broker.worker(app, **limits).url)
        expect(page.locator("#detail")).to_contain_text("REDRAFT_MAX_BUDGET_WAIT_SECONDS")
        page.locator("#agents a").first.click()
        expect(page.locator("#headline")).to_have_text("Idle")


def test_the_page_says_when_the_allowance_holds_automation_back(kafka, redis, page):
    app = kafka.app("app = App(Agent(NAME, Item, review=Review(max_error=0.2, allowance=20)))")
    with ScriptedModel(good):
        page.goto(kafka.worker(app, redis_url=redis.url).url)
        kafka.send(*(f"first {n}" for n in range(60)))
        kafka.resolve(
            app, *({"id": each.id, "record": each.json["record"]} for each in kafka.waiting(60))
        )
        kafka.ends(60)
        kafka.send(*(f"note {n}" for n in range(100)))
        for said in (
            "waiting audits tie up the allowance",
            "Certified so far",
            "an allowance of 20",
        ):
            expect(page.locator("#review")).to_contain_text(said)
