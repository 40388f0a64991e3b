"""What the tests of the two screens share."""

import os
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from redraft.testing import ScriptedModel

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
DESK, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 640}


def field(page, path):
    return page.locator(f'[data-path="{path}"]')


def box(page, path):
    return field(page, path).locator("textarea")


def queued(broker, source, answer, *documents):
    """The app and its worker, once the documents wait for a person in this order."""
    app = broker.app(source)
    with ScriptedModel(answer):
        worker = broker.worker(app)
        for count, document in enumerate(documents, 1):
            broker.send(document, headers={"redraft-id": f"doc-{count}"})
            broker.waiting(count)
    return app, worker


def opened(broker, page, source, answer, *documents):
    app, worker = queued(broker, source, answer, *documents)
    page.goto((screen := broker.screen(app)).url)
    look_at(page, "doc-1")
    return app, worker, screen


def look_at(page, id):
    """A document can be decided only once it has been on the screen for a moment."""
    expect(page.locator("#id b")).to_have_text(id)
    page.wait_for_timeout(600)


def another(page, url, **options):
    other = page.context.browser.new_page(**{"viewport": DESK} | options)
    other.goto(url)
    return other


def assert_looks_right(page, name):
    """At both widths, light and dark. TEST_SCREENSHOTS names a folder for the pictures."""
    for width, size in (("phone", PHONE), ("desk", DESK)):
        page.set_viewport_size(size)
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            if folder := os.environ.get("TEST_SCREENSHOTS"):
                page.wait_for_timeout(1100)
                page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"), full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
            found = Axe().run(page)
            serious = [
                (each["id"], [node["html"][:200] for node in each["nodes"][:3]])
                for each in found.response["violations"]
                if each["impact"] in ("serious", "critical")
            ]
            assert serious == [], (width, scheme)
