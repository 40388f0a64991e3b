"""The reader that learns, from a review to the screen and on to an erasure, on real parts."""

from playwright.sync_api import expect

from redraft.testing import ScriptedModel
from screens import assert_looks_right, box, field, look_at
from slips import SOURCE, slip


def test_reviews_teach_a_value_that_is_offered_then_answered_until_they_are_erased(broker, page):
    def send(number):
        count = len(broker.read("review"))
        broker.send(slip(number)[0], headers={"redraft-id": f"doc-{number}"})
        broker.waiting(count + 1)

    app = broker.app(SOURCE % "review=Review(0), learn=Learn()")
    with ScriptedModel(slip(3)[1] | {"total": "9999.00"}) as model:
        worker = broker.worker(app)
        send(0)
        broker.resolve(app, {"id": "doc-0", "record": slip(0)[1]})
        broker.ends(1)
        send(3)
        page.goto(broker.screen(app).url)
        look_at(page, "doc-3")
        total = slip(3)[1]["total"]
        expect(page.locator(".offer")).to_have_text([f"Use {total}"])
        expect(field(page, "total")).to_contain_text("Reviewed documents suggest another value.")
        assert_looks_right(page, "offer")
        page.locator(".offer").click()
        expect(box(page, "total")).to_have_value(total)
        expect(page.locator(".offer")).to_have_count(0)
        page.wait_for_timeout(600)
        page.keyboard.press("Enter")
        assert {end.id: end.json for end in broker.ends(2)}["doc-3"] == slip(3)[1]

        worker.stop()
        broker.worker(broker.app(SOURCE % "review=Review(0), learn=Learn(0.5)"))
        asked = len(model.requests)
        send(6)
        assert len(model.requests) == asked
        for id in ("doc-0", "doc-3"):
            assert broker.run("review", "erase", broker.name, id).returncode == 0
        send(9)
        assert len(model.requests) == asked + 1
