"""Whole reviews in Chromium, and who may reach the screen."""

import base64
import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import samples
from cluster import good
from redraft.formats.cases import Waiting
from redraft.screen import form, holds
from redraft.testing import ScriptedModel
from redraft_validators import Output
from services import until

INVOICES = """
import datetime
from decimal import Decimal
from typing import Literal

class Line(BaseModel):
    name: str
    quantity: int = Field(ge=1)

class Invoice(BaseModel):
    number: str
    total: Decimal
    due: datetime.date | None = None
    kind: Literal["goods", "services"] = "goods"
    lines: list[Line] = []

app = App(Agent(NAME, Invoice, checks=[Grounded("number")], review=Review(max_error=0.05)))
"""
PLAIN = "app = App(Agent(NAME, Item, review=Review(0)))"
TEXT = "🧾 <img src=x onerror=alert(1)>\nInvoice INV-7\nDue 4 May 2027\nTotal €1,280.50\nBolts 3"


def field(page, path):
    return page.locator(f'[data-path="{path}"]')


def opened(broker, page, source, answer, *documents):
    app = broker.app(source)
    with ScriptedModel(answer):
        broker.worker(app)
        for count, document in enumerate(documents, 1):
            broker.send(document, headers={"redraft-id": f"doc-{count}"})
            broker.waiting(count)
    page.goto((screen := broker.screen(app)).url)
    expect(page.locator("#id")).to_contain_text("doc-1")
    return app, screen


def photograph(page, name):
    if folder := os.environ.get("TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def test_a_text_is_mended_by_keyboard_and_click(broker, page):
    draft = {"number": "INV-7", "total": "99", "lines": [{"name": "Nuts", "quantity": 2**60 + 1}]}
    opened(broker, page, INVOICES, draft, TEXT)
    expect(page.locator("#paper")).to_have_text(TEXT)
    expect(page.locator("#paper img")).to_have_count(0)
    expect(page.locator(".field.active .hint")).to_have_text("Not found in the document.")
    field(page, "number").click(position={"x": 30, "y": 10})
    expect(page.locator("mark.active")).to_have_text("INV-7")
    photograph(page, "text")

    page.keyboard.type("eINV-8\n")
    expect(field(page, "number").locator(".problem")).to_contain_text("not in the document")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("Mend the fields in red")
    page.keyboard.type("eINV-7\n")
    page.keyboard.press("ArrowDown")
    left, top = page.evaluate(
        """() => {
            const node = [...document.querySelector("pre").childNodes].at(-1), range = new Range();
            range.setStart(node, node.data.indexOf("280"));
            range.setEnd(node, range.startOffset + 1);
            const { x, y } = range.getBoundingClientRect(); return [x, y];
        }"""
    )
    page.mouse.click(left + 2, top + 8)
    expect(field(page, "total").locator("textarea")).to_have_value("1280.50")
    page.keyboard.press("ArrowDown")
    page.keyboard.type("e4/5/2027\n")
    expect(field(page, "due").locator(".problem")).to_contain_text("could be")
    page.keyboard.type("e4 May 2027\n")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    page.keyboard.type("neBolts\n")
    page.keyboard.press("ArrowDown")
    page.keyboard.type("e3\n\n")
    expect(page.locator("#notice")).to_have_text("doc-1 is saved.")
    (end,) = broker.ends(1)
    assert end.json == {
        "number": "INV-7",
        "total": "1280.50",
        "due": "2027-05-04",
        "kind": "goods",
        "lines": [*draft["lines"], {"name": "Bolts", "quantity": 3}],
    }
    assert end.headers["redraft-reviewed-by"] == b"ana"


@pytest.mark.parametrize("kind", ["pdf", "scan"])
def test_a_click_on_a_page_fills_the_field(broker, page, kind):
    file = (
        samples.pdf(samples.INVOICE) if kind == "pdf" else samples.saved(samples.picture(), "PNG")
    )
    opened(broker, page, INVOICES, {"number": "INV-20417", "total": "5"}, file)
    expect(field(page, "total")).to_contain_class("active")
    sheet = page.locator(".sheet")
    expect(sheet.locator(".box")).to_have_count(1)
    size = sheet.bounding_box()
    sheet.click(position={"x": size["width"] * 420 / 595, "y": size["height"] * 198 / 842})
    expect(field(page, "total").locator("textarea")).to_have_value("1280.50")
    expect(sheet.locator(".box.active")).to_be_visible()
    photograph(page, kind)
    page.keyboard.press("Enter")
    assert broker.ends(1)[0].json["total"] == "1280.50"


def test_a_slip_is_undone_and_a_field_is_marked_wrong_with_one_key(broker, page):
    opened(broker, page, PLAIN, good, "one", "two", "three")
    page.keyboard.press("Enter")
    expect(page.locator("#id")).to_contain_text("doc-2")
    page.keyboard.press("z")
    expect(page.locator("#id")).to_contain_text("doc-1")
    field(page, "count").focus()
    page.keyboard.type("x\n")
    expect(page.locator("#id")).to_contain_text("doc-2")
    page.keyboard.type("ra menu\n")
    expect(page.locator("#id")).to_contain_text("doc-3")
    page.keyboard.press("s")
    expect(page.locator("#empty")).to_contain_text("skipped")
    errors = {end.id: end.json["error"] for end in broker.ends(2)}
    assert errors == {"doc-1": "wrong: count", "doc-2": "a menu"}
    assert sorted(each.json["wrong"] for each in broker.read("reviewed")) == [[], ["count"]]


def test_two_reviewers_get_different_documents_and_a_kill_loses_no_decision(broker, page):
    app, screen = opened(broker, page, PLAIN, good, "one", "two", "three")
    # The first tab also holds the next document, once its second request has been answered.
    requests = "performance.getEntriesByName(`${location.origin}/api/next`).length"
    until(lambda: page.evaluate(requests) >= 2)
    other = page.context.browser.new_page()
    other.goto(screen.url)
    expect(other.locator("#id")).to_contain_text("doc-3")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_have_text("Accepted doc-1.")
    screen.kill()
    expect(page.locator("#notice")).to_contain_text("not saved yet")
    broker.screen(app, http_port=screen.port)
    assert [end.id for end in broker.ends(1)] == ["doc-1"]


def test_an_audit_is_served_before_older_documents():
    old, audit = Waiting("a", "unsure", 1, 0, 0), Waiting("b", "audit", 2, 0, 1)
    held = holds.Holds({"x": SimpleNamespace(waiting={"a": old, "b": audit}, audits={"b": audit})})
    assert [held.next("tab", ()) for _ in range(3)] == [("x", "b"), ("x", "a"), None]


def test_an_abandoned_document_and_a_refused_decision_come_back(monkeypatch):
    queue = {"a": Waiting("a", "unsure", 1, 0, 0)}
    held = holds.Holds({"agent": SimpleNamespace(waiting=queue, audits={})})
    assert (held.next("one", ()), held.next("two", ())) == (("agent", "a"), None)
    monkeypatch.setattr(holds, "HOLD_SECONDS", -1)
    assert held.keep("one", [("agent", "a")]) == []
    monkeypatch.undo()
    assert held.next("two", ()) == ("agent", "a")
    assert held.keep("one", [("agent", "a")]) == [("agent", "a")]
    held.send(("agent", "a"))
    assert (held.next("one", ()), held.count) == (None, 0)
    queue["a"] = Waiting("a", "unsure", 1, 0, 1)
    assert held.next("one", ()) == ("agent", "a")


def asked(screen, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = urllib.request.Request(f"{screen.url}/api/keep", b"{}", headers)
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
    screen = broker.screen(app, review_users='{"zoë": "a secret"}', **proxy)
    for login, result in (("zoë:a secret", "zoë"), ("zoë:other", 401), ("nobody:", 401)):
        basic = f"Basic {base64.b64encode(login.encode()).decode()}"
        assert asked(screen, **own, Authorization=basic) == result
    assert asked(screen, **own, X_User="bo") == screen.get("/")[0] == 401
    assert asked(screen, **own, X_User="bo", X_Redraft_Proxy_Secret="between-us") == "bo"


@pytest.mark.parametrize(
    ("text", "locale", "meant"),
    [
        ("1.280", "de_DE", 1280),
        ("1,285", "de_DE", 1.285),
        ("1.285", "en_US", 1.285),
        ("1.280", None, None),
        ("2.125", "de_DE", 2.125),
        ("€ 7,50", None, 7.5),
    ],
)
def test_a_picked_number_means_one_thing_however_often_it_is_read(text, locale, meant):
    output = Output({"type": "object", "properties": {"n": {"type": "number"}}})
    texts, draft = {"n": text}, {"n": 2.125}
    for _ in range(2):
        typed = form.Typed(output.shape, texts | {"unlisted": 1}, locale, draft)
        read = None if typed.unclear else output.read(json.dumps(typed.record), "").data
        assert read == (meant and {"n": meant, "unlisted": 1})
        texts = typed.texts


def test_a_key_acts_only_on_what_the_clerk_was_looking_at(broker, page):
    page.clock.install()
    app, _ = opened(broker, page, PLAIN, good, "one", "two")
    field(page, "text").focus()
    page.keyboard.press("e")
    field(page, "count").locator("textarea").click()
    page.keyboard.press("Escape")
    expect(field(page, "count").locator("textarea")).to_have_value("1")

    page.keyboard.type("ra menu")
    broker.resolve(app, {"id": "doc-1", "record": {"text": "x", "count": 1}}, by="bo")
    broker.ends(1)
    page.clock.fast_forward(20_000)
    expect(page.locator("#notice")).to_contain_text("gone to another")
    page.keyboard.press("Enter")
    expect(page.locator("#rejecting")).to_be_hidden()
    page.wait_for_timeout(300)
    expect(page.locator("#id")).to_contain_text("doc-2")
