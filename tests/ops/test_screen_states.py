"""The review screen in Chromium: what it says of a decision or of the queue is true."""

import base64
import json
import urllib.error
import urllib.request

from playwright.sync_api import expect

from cluster import good
from redraft.testing import ScriptedModel
from screens import PLAIN, another, assert_looks_right, box, look_at, opened, queued


def test_with_the_worker_down_decisions_and_open_documents_outlast_the_screen(broker, page):
    app, worker, screen = opened(broker, page, PLAIN, good, "one", "two", "three", "four")
    notice = page.locator("#notice")
    worker.stop()
    for id in ("doc-2", "doc-3"):
        page.keyboard.press("Enter")
        look_at(page, id)
    expect(notice).to_have_text("doc-2 is sent, and waits for a worker.")
    box(page, "text").fill("mended")

    screen.kill()
    expect(page.locator("#trouble")).to_contain_text("The server does not answer")
    other = another(page, broker.screen(app).url)
    look_at(other, "doc-4")
    expect(other.locator("#count")).to_contain_text("2 waiting")
    broker.screen(app, http_port=screen.port)
    expect(page.locator("#trouble")).to_be_empty()
    page.reload()
    look_at(page, "doc-3")
    expect(box(page, "text")).to_have_value("mended")
    other.locator("#skip").click()
    expect(other.locator("#empty")).to_contain_text("1 document is open in other tabs, of ana.")
    expect(other.locator("#empty")).to_contain_text("2 decisions are on the way to a worker.")

    with ScriptedModel(good):
        broker.worker(app)
    expect(notice).to_contain_text("is saved.")
    page.keyboard.press("Enter")
    expect(notice).to_have_text("Accepted doc-3.")
    page.reload()
    expect(notice).to_have_text("doc-3 is saved.")
    expect(page.locator("#warnings")).to_be_empty()
    assert sorted(end.json["text"] for end in broker.ends(3)) == ["mended", "one", "two"]


def test_a_refused_decision_comes_back_with_its_edits_and_a_beaten_one_says_so(broker, page):
    source = """
        def known(item, document):
            if item.count == 7 and "REDRAFT_DRAIN_SECONDS" not in os.environ:
                yield Violation("count", "is not in the ledger")
        app = App(Agent(NAME, Item, checks=[known], review=Review(0)))
    """
    app, _ = queued(broker, source, good, "one")
    # Only the worker's run of the check finds the fault.
    screen = broker.screen(app, drain_seconds=1)
    page.goto(screen.url)
    look_at(page, "doc-1")
    box(page, "count").fill("7")
    page.keyboard.type("\n\n")
    expect(page.locator("#warnings")).to_contain_text("doc-1 was refused")
    expect(page.locator("#warnings")).to_contain_text("It is back in your queue, with your edits.")
    expect(box(page, "count")).to_have_value("7")
    page.goto("about:blank")

    # The edits are in the case itself, so a tab that never had them gets them too.
    other = another(page, screen.url)
    look_at(other, "doc-1")
    expect(other.locator("#refusal")).to_contain_text("count: is not in the ledger")
    expect(box(other, "count")).to_have_value("7")
    box(other, "count").fill("8")
    other.keyboard.type("\n\n")
    expect(other.locator("#notice")).to_have_text("Accepted doc-1.")
    screen.kill()
    expect(other.locator("#notice")).to_contain_text("doc-1 is not sent yet")
    broker.resolve(app, {"id": "doc-1", "record": {"text": "x", "count": 1}}, by="bo")
    broker.screen(app, http_port=screen.port)
    expect(other.locator("#warnings")).to_contain_text("does not hold: bo decided it first")
    assert_looks_right(other, "review-beaten")
    assert [end.json["count"] for end in broker.ends(1)] == [1]


def test_a_document_that_is_taken_away_or_left_says_why_and_shows_a_way_on(broker, page):
    page.clock.install()
    app, _, screen = opened(broker, page, PLAIN, good, "one", "two", "three")
    other, empty = another(page, screen.url), page.locator("#empty")
    look_at(other, "doc-2")
    other.close()

    page.locator("#reject").click()
    page.keyboard.type("a menu")
    broker.resolve(app, {"id": "doc-1", "record": {"text": "x", "count": 1}}, by="bo")
    expect(empty).to_contain_text("doc-1 has been decided by someone else.")
    expect(page.locator("#rejecting")).to_be_hidden()
    page.wait_for_timeout(600)
    page.keyboard.press("Enter")
    expect(page.locator("#work")).to_be_visible()
    id = page.locator("#id b").text_content()
    box(page, "text").fill("kept")

    page.clock.fast_forward(601_000)
    expect(empty).to_contain_text("Paused while you were away.")
    page.wait_for_timeout(600)
    page.locator("#go-on").click()
    look_at(page, id)
    expect(box(page, "text")).to_have_value("kept")
    assert [end.id for end in broker.ends(1)] == ["doc-1"]

    page.locator("#count").click()
    expect(page.locator("#figures")).to_contain_text("Waiting for a person2, the oldest for")
    expect(page.locator("#figures")).to_contain_text("Automatic so far0%: 0 of 3")
    assert_looks_right(page, "review-figures")


def test_a_renamed_agents_document_says_so_and_can_be_rejected(broker, page):
    source = 'app = App(Workflow(NAME, Agent("%s", Item, review=Review(0))))'
    _, worker = queued(broker, source % "read", good, "one")
    worker.stop()
    with ScriptedModel(good):
        broker.worker(app := broker.app(source % "extract"))
    page.goto(broker.screen(app).url)
    look_at(page, "doc-1")
    expect(page.locator("#why")).to_contain_text("steps have changed")
    expect(page.locator("#paper")).to_have_text("one")
    expect(page.locator("#accept")).to_be_hidden()
    page.keyboard.type("rose\n\n")
    page.keyboard.press("r")
    expect(page.locator("#rejecting")).to_be_visible()
    page.keyboard.type("replay it\n")
    expect(page.locator("#notice")).to_have_text("doc-1 is saved.")
    assert [end.kind for end in broker.ends(1)] == ["dead-letter"]


def test_a_login_that_is_no_longer_accepted_is_named(broker, page):
    app, _ = queued(broker, PLAIN, good, "one")
    screen = broker.screen(app, review_users='{"ana": "old"}')
    other = another(page, screen.url, http_credentials={"username": "ana", "password": "old"})
    look_at(other, "doc-1")
    screen.kill()
    broker.screen(app, review_users='{"ana": "new"}', http_port=screen.port)
    expect(other.locator("#trouble")).to_contain_text("Your login is no longer accepted")


def asked(screen, login=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    request = urllib.request.Request(f"{screen.url}/api/sync", b'{"tab": "t"}', headers)
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            return json.load(reply)["by"]
    except urllib.error.HTTPError as reply:
        return reply.code


def test_who_may_reach_the_screen(broker):
    app, own = broker.app(PLAIN), {"X_Redraft_Screen": "1"}
    broker.create("retry")
    refused = broker.run("review", "serve", app, http_host="0.0.0.0")
    assert (refused.returncode, "needs a login" in refused.stderr) == (1, True)

    screen = broker.screen(app)
    assert asked(screen, **own) == "ana"
    assert asked(screen) == asked(screen, **own, Sec_Fetch_Site="cross-site") == 403
    assert asked(screen, **own, Host="elsewhere.example") == 403

    proxy = {"review_user_header": "X-User", "review_proxy_secret": "between-us"}
    screen = broker.screen(app, review_users='{"zoë": "a secret", "bo": "his"}', **proxy)
    for login, result in (("zoë:a secret", "zoë"), ("zoë:other", 401), ("nobody:", 401)):
        assert asked(screen, login, **own) == result
    assert asked(screen, **own, X_User="bo") == screen.get("/")[0] == 401
    assert asked(screen, **own, X_User="bo", X_Redraft_Proxy_Secret="between-us") == "bo"

    assert {asked(screen, "bo:outdated", **own) for _ in range(9)} == {401}
    guesses = [asked(screen, f"zoë:guess {n}", **own) for n in range(20)]
    assert guesses.count(429) >= 15
    assert asked(screen, "bo:his", **own) == "bo"
