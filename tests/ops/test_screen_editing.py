"""The review screen in Chromium: editing is easy, and deciding is deliberate."""

import pytest
from playwright.sync_api import expect

import samples
from cluster import good
from redraft.testing import ScriptedModel
from screens import (
    INVOICES,
    PHONE,
    PLAIN,
    another,
    assert_looks_right,
    box,
    field,
    look_at,
    opened,
)

TEXT = "🧾 <img src=x onerror=alert(1)>\nInvoice INV-7\nDue 4 May 2027\nTotal €1,280.50\nBolts 3"
DRAFT = {"number": "INV-7", "total": "99", "lines": [{"name": "Nuts", "quantity": 2**60 + 1}]}


def point_of(page, text):
    return page.evaluate(
        """(text) => {
            const walk = document.createTreeWalker(document.querySelector("pre"), 4);
            while (!walk.nextNode().data.includes(text));
            const node = walk.currentNode, range = new Range();
            range.setStart(node, node.data.indexOf(text));
            range.setEnd(node, range.startOffset + 1);
            const { x, y } = range.getBoundingClientRect(); return [x + 2, y + 8];
        }""",
        text,
    )


def test_a_text_is_mended_by_keyboard_and_click(broker, page):
    opened(broker, page, INVOICES, DRAFT, TEXT)
    keys = page.keyboard
    expect(page.locator("#paper")).to_have_text(TEXT)
    expect(page.locator("#paper img")).to_have_count(0)
    expect(page.locator(".field.active .hint")).to_have_text("Not found in the document.")
    field(page, "number").locator("label").click()
    expect(page.locator("mark.active")).to_have_text("INV-7")

    keys.type("INV-8\n")
    expect(field(page, "number").locator(".problem")).to_contain_text("not in the document")
    look_at(page, "doc-1")
    keys.press("Enter")
    expect(page.locator("#advice")).to_contain_text("Mend what is in red")
    assert_looks_right(page, "review-text")
    keys.type("INV-7\n")
    expect(page.locator("#advice")).to_be_empty()
    keys.press("ArrowDown")
    page.mouse.click(*point_of(page, "280"))
    expect(box(page, "total")).to_have_value("1280.50")
    keys.press("ArrowDown")
    keys.type("4/5/27\n")
    expect(field(page, "due").locator("button")).to_have_count(2)
    field(page, "due").get_by_role("button", name="2027-04-05").click()
    expect(box(page, "due")).to_have_value("2027-04-05")
    keys.type("4 May 2027\n")
    for _ in range(3):
        keys.press("ArrowDown")
    keys.press("n")
    expect(box(page, "lines[1].name")).to_be_focused()
    keys.type("Bolts")
    keys.press("ArrowDown")
    keys.type("1O\n\n")
    expect(field(page, "lines[1].quantity").locator(".problem")).to_contain_text("has a letter")
    keys.type("e3\n\n")
    expect(page.locator("#notice")).to_have_text("doc-1 is saved.")
    (end,) = broker.ends(1)
    assert end.json == {
        "number": "INV-7",
        "total": "1280.50",
        "due": "2027-05-04",
        "kind": "goods",
        "lines": [*DRAFT["lines"], {"name": "Bolts", "quantity": 3}],
    }
    assert end.headers["redraft-reviewed-by"] == b"ana"
    expect(page.locator("#empty")).to_contain_text("Nothing waits for you")
    assert_looks_right(page, "review-empty")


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
    expect(box(page, "total")).to_have_value("1280.50")
    expect(sheet.locator(".box.active")).to_be_visible()
    if kind == "pdf":
        assert_looks_right(page, "review-pdf")
    page.keyboard.press("Enter")
    assert broker.ends(1)[0].json["total"] == "1280.50"


def test_typing_and_double_presses_decide_nothing_unseen(broker, page):
    opened(broker, page, INVOICES, DRAFT, TEXT, TEXT + ".", TEXT + "!", TEXT + "?")
    keys, notice = page.keyboard, page.locator("#notice")
    expect(box(page, "total")).to_be_focused()
    keys.type("14.10\n")
    expect(box(page, "total")).to_have_value("14.10")
    # Each starts with a command's letter. In a text field it is text however slowly it comes.
    for path, text, delay in (
        ("total", "Harbour Ltd", 0),
        ("total", "rose", 150),
        ("total", "r", 0),
        ("number", "Harbour Ltd", 0),
        ("number", "rsx", 500),
    ):
        field(page, path).locator("label").click()
        keys.type(text, delay=delay)
        keys.press("Enter")
        expect(box(page, path)).to_have_value(text)
    keys.press("Escape")
    keys.type("sox\n")
    expect(box(page, "number")).to_have_value("sox")
    expect(notice).to_be_empty()
    for _ in range(6):
        keys.press("Control+z")
    expect(box(page, "total")).to_have_value("14.10")

    page.locator("#accept").dblclick(delay=60)
    look_at(page, "doc-2")
    expect(notice).to_have_text("Accepted doc-1.")
    for _ in range(10):
        keys.press("Enter", delay=100)
    expect(page.locator("#advice")).to_contain_text("look at it first")
    look_at(page, "doc-3")
    keys.down("Enter")
    look_at(page, "doc-4")
    keys.down("Enter")
    expect(notice).to_have_text("doc-3 is saved.")
    assert {end.id: end.json["total"] for end in broker.ends(3)} == {
        "doc-1": "14.10",
        "doc-2": "99",
        "doc-3": "99",
    }
    expect(page.locator("#id b")).to_have_text("doc-4")


def test_every_edit_can_be_undone_and_what_goes_out_is_shown(broker, page):
    opened(broker, page, INVOICES, DRAFT | {"kind": "services"}, TEXT)
    keys, total = page.keyboard, box(page, "total")
    left, top = point_of(page, "280")
    page.mouse.click(left + 300, top)
    keys.press("ArrowDown")
    keys.press("ArrowUp")
    keys.type("12")
    keys.press("Escape")
    expect(total).to_have_value("99")
    expect(field(page, "total")).not_to_contain_text("changed")
    expect(page.locator("#undo-edit")).to_be_hidden()

    page.mouse.click(left, top)
    expect(total).to_have_value("1280.50")
    page.get_by_role("button", name="Delete Lines 1").click()
    expect(field(page, "lines[0].name")).to_have_count(0)
    page.locator("#undo-edit").click()
    expect(box(page, "lines[0].quantity")).to_have_value(str(2**60 + 1))
    keys.press("Control+z")
    expect(total).to_have_value("99")

    field(page, "kind").locator("select").select_option("")
    keys.press("Enter")
    expect(page.locator("#advice")).to_contain_text("would go out changed")
    expect(field(page, "kind").locator(".hint")).to_have_text('Goes out as "goods".')
    look_at(page, "doc-1")
    keys.press("Enter")
    assert broker.ends(1)[0].json["kind"] == "goods"


def test_the_letters_work_where_they_cannot_be_typing(broker, page):
    opened(broker, page, PLAIN, good, "one", "two", "three")
    keys = page.keyboard
    keys.press("Enter")
    look_at(page, "doc-2")
    keys.press("Escape")
    keys.press("z")
    look_at(page, "doc-1")
    box(page, "count").focus()
    keys.type("x\n")
    look_at(page, "doc-2")
    keys.press("Escape")
    keys.press("r")
    expect(page.locator("#rejecting")).to_be_visible()
    keys.type("  \n")
    assert_looks_right(page, "review-reject")
    expect(page.locator("#rejecting")).to_be_visible()
    keys.type("a menu\n\n")
    look_at(page, "doc-3")
    box(page, "count").focus()
    keys.press("s")
    expect(page.locator("#empty")).to_contain_text("You skipped 1 document.")
    errors = {end.id: end.json["error"] for end in broker.ends(2)}
    assert errors == {"doc-1": "wrong: count", "doc-2": "a menu"}
    assert sorted(each.json["wrong"] for each in broker.read("reviewed")) == [[], ["count"]]
    page.locator("#go-on").click()
    look_at(page, "doc-3")


def test_a_slow_check_that_crashes_is_overruled_and_a_mark_rejects_nothing(broker, page):
    source = """
        def fussy(item, document):
            if item.count > 1:
                time.sleep(1.5)
                return 1 / 0
        app = App(Agent(NAME, Item, checks=[fussy], review=Review(0)))
    """
    opened(broker, page, source, good, "one")
    box(page, "count").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#checking")).to_be_visible()
    expect(page.locator("#general")).to_contain_text("A check could not judge this record")
    expect(page.locator("#checking")).to_be_hidden()
    assert "Traceback" not in page.content()
    page.locator("#wrong").click()
    page.locator("#overrule").click()
    expect(page.locator("#advice")).to_contain_text("Marked wrong: count")
    page.locator("#wrong").click()
    page.keyboard.press("o")
    expect(page.locator("#advice")).to_contain_text("Press O again")
    page.keyboard.press("o")
    (end,) = broker.ends(1)
    assert (end.kind, end.json["count"], end.headers["redraft-overruled"]) == ("validated", 2, b"1")


def test_paragraphs_tabs_and_unnamed_keys_hold_no_surprise(broker, page):
    source = """
        class Letter(BaseModel, extra="allow"):
            title: str
            body: str
            rows: list[Item]
            currency: int = 978
        app = App(Agent(NAME, Letter, review=Review(0)))
    """
    rows = [{"text": "row", "count": n} for n in range(1, 9)]
    draft = {"title": "t", "body": "a\nb", "rows": rows, "currency": 1, "pay_to": "IBAN"}
    opened(broker, page, source, draft, "one")
    keys = page.keyboard
    for path in ("title", "body"):
        field(page, path).locator("label").click()
        keys.type("Dear team,\n\nThanks", delay=100)
    expect(box(page, "body")).to_have_value("Dear team,\n\nThanks")
    keys.press("Escape")
    keys.press("Control+y")
    box(page, "rows[0].count").focus()
    keys.press("Tab")
    expect(box(page, "rows[1].text")).to_be_focused()

    expect(box(page, "pay_to")).to_have_value('"IBAN"')
    for path in ("pay_to", "currency", "title"):
        box(page, path).fill("")
    field(page, "title").locator("label").click()
    keys.press("ArrowUp")
    expect(field(page, "currency").locator(".hint")).to_have_text("Goes out as 978.")
    look_at(page, "doc-1")
    keys.press("Enter")
    expect(field(page, "currency").locator(".hint")).to_be_in_viewport()
    expect(page.locator("#notice")).to_be_empty()
    keys.press("Enter")
    expected = {"title": "", "body": "Dear team,\n\nThanks", "rows": rows, "currency": 978}
    assert broker.ends(1)[0].json == expected


def test_on_a_phone_the_name_the_field_and_the_buttons_are_in_reach(broker, page):
    app = broker.app(INVOICES)
    with ScriptedModel(DRAFT):
        broker.worker(app)
        broker.send(TEXT, headers={"redraft-id": "scans/2027/" + "supplier/" * 12 + "fernhill.pdf"})
        broker.waiting(1)
    phone = another(page, broker.screen(app).url, viewport=PHONE, is_mobile=True, has_touch=True)
    look_at(phone, "fernhill.pdf")
    for each in ("#id b", '[data-path="total"]', "#accept", "#skip"):
        expect(phone.locator(each)).to_be_in_viewport(ratio=1)
    assert phone.locator("#id b").evaluate("name => name.scrollWidth <= name.clientWidth")
    assert phone.locator("#record").bounding_box()["height"] > PHONE["height"] / 3
    phone.touchscreen.tap(*point_of(phone, "280"))
    expect(box(phone, "total")).to_have_value("1280.50")
    phone.locator("#accept").tap()
    assert broker.ends(1)[0].json["total"] == "1280.50"
