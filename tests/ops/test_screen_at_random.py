"""Two reviewers press keys and click at random, on two screens, while everything restarts.

A script in each page notes what stood in the form whenever a decision was made. That is compared
with what the topics hold. TEST_SCREEN_SEEDS="1 2 3" runs other seeds.
"""

import contextlib
import os
import random
from collections import Counter, defaultdict

import pytest
from playwright.sync_api import Error, expect

from cluster import ENDS, good
from redraft.testing import ScriptedModel
from screens import DESK, PLAIN
from services import until

DOCUMENTS = 30
STEPS = 110
KEYS = ["Enter"] * 9 + ["Escape", "ArrowUp", "ArrowDown", "Tab", "Control+z", *"exrsoztdn"]
WORDS = ["14", "7\n", "Harbour Ltd\n", "rose\n", "1O\n", "a menu\n", "\n\n", "x\n"]
BUTTONS = ["#accept"] * 4 + ["#reject", "#skip", "#wrong", "#undo", "#undo-edit", "#go-on", "pre"]

# It reads only what a reviewer could see.
WATCH = """
let shown = null;
function look() {
  const id = document.querySelector("#id b")?.textContent;
  if (id !== shown?.id) shown = id ? { id, since: Date.now() } : null;
  if (shown) shown.values = [...document.querySelectorAll("textarea")].map((each) => each.value);
}
let said = "";
new MutationObserver(() => {
  const notice = document.querySelector("#notice")?.textContent ?? "";
  if (notice !== said) note({ notice, ...shown, ms: shown && Date.now() - shown.since });
  said = notice;
  look();
}).observe(document, { subtree: true, childList: true, attributes: true });
for (const name of ["keydown", "keyup", "input", "click"]) addEventListener(name, look, true);
"""


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", os.environ.get("TEST_SCREEN_SEEDS", "1").split())
def test_what_is_called_saved_ends_as_it_was_shown_and_nothing_ends_unseen(kafka, page, seed):
    dice, app = random.Random(seed), kafka.app(PLAIN)
    # By document and reviewer: each decision that was made, as it was shown.
    made, saved, errors = defaultdict(list), [], []

    def note(by, seen):
        word, _, rest = seen["notice"].partition(" ")
        if word in ("Accepted", "Rejected"):
            assert_seen = seen.get("id") == rest.rstrip(".") and seen["ms"] >= 400
            errors.extend([] if assert_seen else [f"{by} had not seen it: {seen}"])
            made[rest.rstrip("."), by].append(seen.get("values") if word == "Accepted" else None)
        elif rest == "is open again.":
            made[word, by].pop()
        elif rest == "is saved.":
            saved.append((word, by))

    with ScriptedModel(good):
        worker = kafka.worker(app)
        for n in range(DOCUMENTS):
            kafka.send(f"note {n}", headers={"redraft-id": f"doc-{n}"})
        kafka.waiting(DOCUMENTS)
        users, screens, tabs = '{"ana": "a", "bo": "b"}', {}, {}
        for by in ("ana", "bo"):
            screens[by] = kafka.screen(app, review_users=users)
            login = {"username": by, "password": by[0]}
            tabs[by] = tab = page.context.browser.new_page(viewport=DESK, http_credentials=login)
            tab.expose_function("note", lambda seen, by=by: note(by, seen))
            tab.add_init_script(WATCH)
            tab.on("pageerror", lambda error: errors.append(error))
            tab.on("dialog", lambda dialog: dialog.accept())
            tab.goto(screens[by].url)

        def start_screen(by):
            if screens[by].process.poll() is not None:
                screens[by] = kafka.screen(app, review_users=users, http_port=screens[by].port)

        for step in range(STEPS):
            by, roll = dice.choice(list(tabs)), dice.random()
            tab = tabs[by]
            if step % 30 == 15:
                screens[by].kill()
            elif step % 30 == 22:
                list(map(start_screen, screens))
            elif step % 45 == 25:
                dice.choice([worker.kill, worker.stop])()
            elif step % 45 == 40:
                worker = kafka.start(app)
            elif roll < 0.5:
                tab.keyboard.press(dice.choice(KEYS))
            elif roll < 0.68:
                tab.keyboard.type(dice.choice(WORDS), delay=dice.choice([0, 60]))
            elif roll < 0.93:
                target = tab.locator(dice.choice(BUTTONS))
                with contextlib.suppress(Error):
                    target.click(click_count=dice.choice([1, 1, 2]), timeout=300)
            else:
                start_screen(by)
                tab.reload()
            tab.wait_for_timeout(dice.choice([0, 0, 150, 450, 650]))

        list(map(start_screen, screens))
        for tab in tabs.values():
            tab.wait_for_timeout(500)
            tab.reload()
            expect(tab.locator("#by")).not_to_be_empty()
        for tab in tabs.values():
            until(lambda tab=tab: tab.evaluate("sessionStorage['redraft-outbox'] ?? '[]'") == "[]")
        kafka.drained()

    ends = kafka.read(*ENDS)
    assert errors == []
    assert max(Counter(end.id for end in ends).values()) == 1
    by_whom = {end.id: end.headers["redraft-reviewed-by"].decode() for end in ends}
    assert set(saved) <= by_whom.items()
    assert len(saved) >= 3
    assert by_whom.keys() == {id for (id, _), decisions in made.items() if decisions}
    for end in ends:
        shown = made[end.id, by_whom[end.id]][-1]
        out = [end.json["text"], str(end.json["count"])] if end.kind == "validated" else None
        assert out == shown, end.id
