"""Takes the pictures in the docs, of real screens on a scripted model. It needs Chromium."""

import itertools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

from playwright.sync_api import expect, sync_playwright

import services
from cluster import ROOT, Cluster, is_correction
from redraft.broker.kafka.embedded import embedded_broker
from redraft.testing import Reply, ScriptedModel

APP = """
import datetime
from decimal import Decimal

class Invoice(BaseModel):
    supplier: str
    number: str
    date: datetime.date
    total: Decimal

class Trip(BaseModel):
    destination: str
    nights: int = Field(ge=1)

checks = [Grounded("supplier", "number", "date", "total")]
app = App(Agent("trips", Trip), Agent("invoices", Invoice, checks=checks, review=Review(0.05)))
"""
INVOICE = """
<body style="font: 13pt sans-serif; margin: 2cm"><h2>Fernhill Timber Ltd</h2>
<p>7 Sawmill Road, Ludlow</p><p>Invoice number FT-20417<br>Invoice date 12 March 2026</p>
<table width="100%"><tr><td>Oak boards<td align="right">1,100.00<tr><td>Delivery
<td align="right">180.50<tr><td><b>Total due</b><td align="right"><b>1,280.50</b></table>
"""
DRAFT = {"supplier": "Fernhill Timber Ltd", "number": "FT-20417", "date": "2026-03-12"}


def main() -> None:
    dice, count = random.Random(1), itertools.count()

    def answer(request: dict[str, Any]) -> object:
        if "Fernhill" in json.dumps(request):
            return DRAFT | {"total": "1100.00" if is_correction(request) else "1100.50"}
        if dice.random() < 0.02:
            return {"escalate": "no dates"}
        nights = int(is_correction(request) or dice.random() < 0.85)
        return Reply({"destination": "Oslo", "nights": nights}, delay_seconds=dice.uniform(0.5, 2))

    with (
        tempfile.TemporaryDirectory() as folder,
        embedded_broker([], 4) as address,
        Cluster(address, "trips", Path(folder)) as cluster,
        ScriptedModel(answer),
        sync_playwright() as playwright,
    ):
        cluster.settings["archive"] = f"sqlite:///{folder}/archive.db"
        browser = playwright.chromium.launch(executable_path=services.program("chromium"))
        page = browser.new_page(viewport={"width": 1240, "height": 600})
        worker = cluster.worker(app := cluster.app(APP), tokens_per_minute=500_000)
        page.set_content(INVOICE)
        for name in ("fernhill.pdf", "second.pdf", "third.pdf"):
            cluster.send(page.pdf(), kind="invoices.input", headers={"redraft-id": name})
            page.wait_for_timeout(3000)
        page.goto(f"{worker.url}/#trips")
        for _ in range(30):
            cluster.send(*(f"trip {next(count)}" for _ in range(dice.randrange(25, 50))))
            page.wait_for_timeout(1000)
        page.screenshot(path=ROOT / "docs/images/page.png", full_page=True)
        page.goto(cluster.screen(app).url)
        expect(page.locator(".box.active")).to_be_visible(timeout=30_000)
        page.screenshot(path=ROOT / "docs/images/review.png")
        cluster.resolve(app, {"id": "second.pdf", "record": DRAFT | {"total": "1280.50"}})
        services.until(lambda: cluster.read("invoices.validated"))
        page.get_by_role("link", name="Look up").click()
        page.locator("#wanted").fill("second.pdf")
        page.keyboard.press("Enter")
        expect(page.locator(".sheet .box")).to_have_count(4, timeout=30_000)
        page.screenshot(path=ROOT / "docs/images/lookup.png")


if __name__ == "__main__":
    main()
