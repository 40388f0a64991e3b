"""Looking a document up on the review screen, and correcting its record, in a browser."""

from playwright.sync_api import expect

from archives import on_postgres
from cluster import lines
from redraft.testing import ScriptedModel
from samples import pdf
from screens import PLAIN, assert_looks_right, box, field, opened

APP = "app = App(Agent(NAME, Item, checks=[Grounded('text')], evidence=True))"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def look_up(page, text):
    page.get_by_label("A document's id or key").fill(text)
    page.keyboard.press("Enter")


@on_postgres
def test_a_record_is_explained_beside_its_pages_and_corrected(kafka, archive, page):
    app = kafka.app(APP)
    with ScriptedModel({"text": "Fernhil", "count": 0}, {"text": "Fernhill", "count": 1}) as model:
        kafka.worker(app)
        file = pdf([(72, 700, "Fernhill Timber, 3 planks")])
        kafka.send(file, key="customer-7", headers={"redraft-id": "inv-1"}, partition=0)
        kafka.ends(1)
        kafka.drained()
        kafka.expire(1)
        page.goto(kafka.screen(app).url)
        page.get_by_role("link", name="Look up").click()
        look_up(page, "nobody")
        expect(page.locator("#empty-title")).to_have_text("No document has that id or key.")
        look_up(page, "customer-7 ")
        expect(page.locator("#story h2")).to_contain_text("It became a record")
        expect(page.locator("#story")).to_contain_text('text: "Fernhill", on page 1')
        expect(page.locator("#story h3")).to_have_count(2)
        expect(page.locator(".sheet .box")).to_have_count(1)
        assert_looks_right(page, "lookup")

        page.get_by_role("button", name="Correct the record").click()
        publish = page.get_by_role("button", name="Publish the correction")
        publish.click()
        expect(page.locator("#advice")).to_have_text("Nothing has been changed.")
        box(page, "text").fill("Fernhill Lumber")
        expect(field(page, "text").locator(".problem")).to_be_visible()
        assert_looks_right(page, "correcting")
        publish.click()
        expect(page.locator("#advice")).to_have_text("Mend what is in red.")
        box(page, "text").fill("Fernhill Timber")
        box(page, "count").fill("3")
        publish.dblclick()
        expect(page.locator("#advice")).to_have_text("The correction is saved.")
        expect(page.locator("#story h2")).to_contain_text("Its record was corrected")
        expect(page.locator(".sheet img")).to_have_count(1)
        page.locator("#found button").last.click()
        expect(page.locator("#advice")).to_contain_text("this id has a later ending")
        kafka.drained()
    mended = {"text": "Fernhill Timber", "count": 3}
    assert [(x.key, x.json == mended) for x in kafka.ends(2)] == [
        (b"customer-7", x) for x in (False, True)
    ]
    assert (archive.records(), len(model.requests)) == ({"inv-1": mended}, 2)
    explained = lines(kafka.run("explain", kafka.name, "inv-1", "--json").stdout)
    assert [(x["seen_by"], x["reviewed_by"]) for x in explained] == [
        (["ana"], None),
        (["ana"], "ana"),
    ]


def test_a_document_is_text_on_the_page_and_is_seen_in_the_queue_too(broker, archive, page):
    app, _, screen = opened(broker, page, PLAIN, {"text": MARKUP, "count": 1}, MARKUP)
    broker.resolve(app, {"id": "doc-1", "reject": MARKUP}, by=MARKUP)
    broker.ends(1)
    [line] = lines(broker.run("explain", broker.name, "doc-1", "--json").stdout)
    assert (line["seen_by"], line["reviewed_by"]) == (["ana"], MARKUP)
    page.goto(f"{screen.url}/lookup.html")
    look_up(page, "doc-1")
    expect(page.locator("#paper")).to_have_text(MARKUP)
    expect(page.locator("#story")).to_contain_text(f"{MARKUP} rejected it")
    expect(page.locator("main img, main b")).to_have_count(0)
    expect(page.locator("#buttons button")).to_have_count(0)
