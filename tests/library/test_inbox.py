"""An inbox with no Kafka: its boundaries, its pieces, and what it refuses."""

import re
from random import Random

import pytest

import samples
from cluster import document_of, is_correction
from redraft import Agent, App, Critic, Grounded, Inbox, SetupError, Source, Split, Workflow
from redraft.testing import ScriptedModel
from simulation.world import Item


def found(*documents):
    return {"documents": [{"kind": kind, "pages": list(pages)} for kind, *pages in documents]}


def sorting(*answers):
    left = list(answers)

    def answer(request):
        if not (text := document_of(request)).startswith("=== Page"):
            return {"text": text.split()[-1], "count": 1}
        return left.pop(0) if len(left) > 1 else left[0]

    return answer


def inbox(**options):
    items = Agent("items", Item, checks=[Grounded("text")], evidence=True)
    return Inbox("mail", {"item": items, "junk": None}, **options)


async def test_each_document_of_a_pdf_is_a_piece_with_its_parents_pages():
    words = ["one", "advert", "two", "three"]
    file = samples.pdf(*([(72, 700 - 50 * n, each)] for n, each in enumerate(words)))
    with ScriptedModel(sorting(found(("item", 4, 3), ("junk", 2), ("item", 1)))) as model:
        outcome = await inbox().run(file, id="m", headers={"team": "emea"})
    assert outcome.record["documents"] == [
        {"id": "m#1", "kind": "item", "pages": [1]},
        {"id": "m#2", "kind": "junk", "pages": [2]},
        {"id": "m#3", "kind": "item", "pages": [3, 4]},
    ]
    places = {id: each.evidence["text"] for id, each in outcome.pieces.items()}
    assert {id: each["page"] for id, each in places.items()} == {"m#1": 1, "m#3": 4}
    assert places["m#3"]["box"][1] == pytest.approx(1 - 560 / 842, abs=0.01)
    assert sorted(map(document_of, model.requests[1:])) == ["one", "two\n\nthree"]


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (found(("item", 1)), "in none: page 2"),
        (found(("item", 1, 2), ("item", 2)), "more often: page 2"),
        (found(("item", 0, 1, 2, 3)), "leave out page 0, page 3"),
        (found(("bill", 1, 2)), "kind"),
        (found(("item", 1, 2), ("item",)), "pages"),
    ],
)
async def test_each_page_must_be_in_exactly_one_document(wrong, said):
    with ScriptedModel(sorting(wrong, found(("item", 1, 2)))) as model:
        outcome = await inbox().run("one\ftwo\f", id="m")
    assert said in model.requests[1]["messages"][-1]["content"]
    assert (outcome.attempts, list(outcome.pieces)) == (2, ["m#1"])


async def test_an_inbox_that_gives_up_sends_no_piece():
    with ScriptedModel(sorting(found(("item", 1)))):
        outcome = await inbox(fallback=lambda context: found(("item", 1))).run("one\ftwo")
    assert (outcome.status, outcome.pieces) == ("fallback", {})


@pytest.mark.parametrize("seed", range(4))
async def test_a_long_bundle_is_sorted_a_few_pages_at_a_time(seed):
    random, pages, wanted = Random(seed), [], []
    while len(pages) < 150:
        own = range(len(pages) + 1, len(pages) + 1 + random.choice([1, 1, 2, 5, 45]))
        wanted.append(list(own))
        pages += [f"{'begins' * (n == own[0])} {'word ' * random.choice([5, 3000])}" for n in own]

    def answer(request):
        documents, text = [], document_of(request)
        for number, first in re.findall(r"=== Page (\d+) ===\n(\w+)", text):
            documents += [["junk"]] * (first == "begins" or not documents)
            documents[-1].append(int(number))
        is_careless = "Page 70 " in text and not is_correction(request)
        return found(
            *documents[is_careless:], *documents[:1] * (is_careless and len(documents) == 1) * 2
        )

    with ScriptedModel(answer) as model:
        outcome = await inbox().run("\f".join(pages))
    assert [each["pages"] for each in outcome.record["documents"]] == wanted
    assert 1 <= sum(map(is_correction, model.requests)) <= 2
    assert max(len(document_of(each)) for each in model.requests) < 25_000


async def test_a_long_bundle_whose_pages_are_never_placed_is_given_up():
    with ScriptedModel(found(("item", 1))) as model:
        outcome = await inbox(max_retries=1).run("\f".join(["page"] * 30))
    assert (outcome.reason, outcome.pieces, len(model.requests)) == ("retries_exhausted", {}, 4)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Inbox("mail", {"junk": None}), "takes its kinds"),
        (lambda: Inbox("mail", {"a": "items"}), "must map to an agent"),
        (lambda: Inbox("outer", {"a": inbox()}), "no inbox"),
        (lambda: inbox(prompt=lambda context: ""), "takes no prompt="),
        (lambda: inbox(checks=[Critic("Right?")]), "takes no Critic"),
        (lambda: inbox(split=Split(merge=lambda records: 1)), "only the size"),
        (lambda: inbox(source=Source("in", ordered=True)), "cannot keep a source's order"),
        (
            lambda: Inbox("mail", {"a": Agent("a", Item, source=Source("in", ordered=True))}),
            "cannot be an inbox's kind",
        ),
        (lambda: Inbox("mail", {"a": Agent("a", Item, redact=["x"])}, images=True), "images=True"),
        (lambda: App(inbox()), "sends documents to items"),
        (lambda: Workflow("flow", inbox()), "cannot be a step"),
    ],
)
def test_an_inbox_that_cannot_work_is_refused(make, said):
    with pytest.raises(SetupError, match=said):
        make()
