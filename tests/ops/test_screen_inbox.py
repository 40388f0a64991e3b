"""An inbox on the review screen: its boundaries and kinds, and its pieces' pages."""

from playwright.sync_api import expect

import samples
from cluster import document_of
from redraft.testing import ScriptedModel
from screens import field, look_at
from services import until

APP = """
items = Agent(f"{NAME}-items", Item, checks=[Grounded("text")], review=Review(0))
app = App(Inbox(NAME, {"item": items, "junk": None}, review=Review(0)), items)
"""


def answer(request):
    if (text := document_of(request) or "OK").startswith("=== Page"):
        return {"documents": [{"kind": "junk", "pages": [1, 2]}, {"kind": "item", "pages": [3]}]}
    return {"text": text.split()[-1], "count": 1}


def test_a_reviewer_moves_a_boundary_and_sees_the_pieces_own_pages(kafka, page):
    app = kafka.app(APP)
    with ScriptedModel(answer):
        kafka.worker(app)
        file = samples.pdf(*([(72, 700, each)] for each in ("advert", "first", "second")))
        kafka.send(file, headers={"redraft-id": "m"})
        kafka.waiting(1)
        page.goto(kafka.screen(app).url)
        look_at(page, "m")
        expect(page.locator("#paper img")).to_have_count(3)
        expect(field(page, "page_2").locator("option:checked")).to_have_text("Goes on from page 1")
        field(page, "page_2").locator("select").select_option(label="Begins: item")
        field(page, "page_3").locator("select").select_option(label="Goes on from page 2")
        page.keyboard.press("Enter")
        [end] = kafka.ends(1)
        assert end.json["documents"] == [
            {"id": "m#1", "kind": "junk", "pages": [1]},
            {"id": "m#2", "kind": "item", "pages": [2, 3]},
        ]
        look_at(page, "m#2")
        sheets = page.locator("#paper .sheet")
        expect(sheets).to_have_count(2)
        expect(sheets.nth(1).locator(".box")).to_have_count(1)
        page.keyboard.press("Enter")
        [piece] = until(lambda: kafka.read(f"{kafka.name}-items.validated"))
    assert (piece.json["text"], piece.headers["redraft-parent"]) == ("second", b"m")
