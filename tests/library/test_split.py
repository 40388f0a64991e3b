"""Long documents. The scripted model lists what the text that it is shown holds."""

import gc
import random
import re
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, create_model

from cluster import calls, document_of, is_correction
from redraft import Agent, Critic, Grounded, SetupError, Split, Step, Workflow
from redraft.correction.job import Job
from redraft.correction.split import parts_of
from redraft.testing import Reply, ScriptedModel


class Line(BaseModel):
    name: str
    quantity: int = Field(ge=1)
    price: Decimal


class Order(BaseModel):
    customer: str
    note: str | None
    lines: list[Line]


ROW = re.compile(r"([a-z]+\d*)\s+x(\d+)\s+at (\d+\.\d\d)")


def order(count, seed=0, between="\n", inside=" "):
    chance, rows = random.Random(seed), []
    while len(rows) < count:
        name = chance.choice(["bolt", "nut", f"part{len(rows)}"])
        row = (name, chance.randint(1, 3), chance.choice(["1.00", "2.50", "3.00"]))
        rows += [row] * chance.choice([1, 1, 1, 2, 9])
    rows = rows[:count]
    text = between.join(f"{name}{inside}x{n}{inside}at {price}" for name, n, price in rows).replace(
        "x", "x "
    )
    return f"Customer: Ada\n{text}\n", [(name, n, Decimal(price)) for name, n, price in rows]


def extract(request):
    text = document_of(request)
    rows = ROW.findall(text.replace("x ", "x"))
    lines = [{"name": name, "quantity": int(n), "price": price} for name, n, price in rows]
    customer = re.search(r"Customer: (\w+)", text)
    return {"record": {"customer": customer and customer[1], "note": None, "lines": lines}}


def rows_of(outcome):
    assert outcome.status == "validated", outcome.error
    return [(line.name, line.quantity, line.price) for line in outcome.record.lines]


async def run(text, answer=extract, characters=1000, merge=None, output=Order, **options):
    with ScriptedModel(answer) as model:
        agent = Agent("orders", output, split=Split(characters, merge), **options)
        return await agent.run(text), model


@pytest.mark.parametrize("seed", range(20))
def test_the_cores_are_the_whole_document_and_no_part_is_too_long(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(["a" * chance.randint(1, 300), " ", "\n", ". ", "\n\n"], k=300))
    parts = parts_of(text, characters := chance.randint(100, 2000))
    assert "".join(text[part.core_start : part.core_end] for part in parts) == text
    assert all(
        sorted(part[:4]) == list(part[:4]) and part.end - part.start <= characters for part in parts
    )


@pytest.mark.parametrize(
    ("between", "inside"), [("\n", " "), ("; ", " "), ("\n\n", "\n"), ("\n", "\n")]
)
@pytest.mark.parametrize("seed", range(3))
async def test_a_list_with_true_repeats_comes_out_whole_and_in_order(seed, between, inside):
    text, rows = order(600, seed, between, inside)
    outcome, model = await run(text)
    assert rows_of(outcome) == rows
    assert (outcome.record.customer, outcome.attempts) == ("Ada", len(model.requests))


@pytest.mark.parametrize("between", ["\n", " | "])
async def test_a_document_may_give_its_fields_in_another_order(between):
    chance = random.Random(1)
    rows = [
        (f"part{n // 2 if n % 9 < 2 else n}", chance.randint(1, 999), Decimal(f"{n // 2}.25"))
        for n in range(400)
    ]
    text = "\n".join(between.join([f"{price}", f"qty {n}", name]) for name, n, price in rows)

    def answer(request):
        found = re.findall(r"([\d.]+)\W+qty (\d+)\W+(\w+)", document_of(request))
        lines = [{"name": name, "quantity": int(n), "price": price} for price, n, name in found]
        return {"customer": "Ada", "lines": lines}

    assert rows_of((await run(text, answer))[0]) == rows


async def test_five_thousand_items_pass_the_usual_size_limit_and_each_has_its_own_place():
    text, rows = order(5000, between="\n" + " " * 50)
    outcome, _ = await run(text, characters=24_000, checks=[Grounded("lines")])
    assert (len(text) > 262_144, rows_of(outcome)) == (True, rows)
    lines = [
        text.count("\n", 0, outcome.evidence[f"lines[{n}].quantity"]["start"])
        for n in range(0, 5000, 97)
    ]
    assert lines == list(range(1, 5001, 97))


async def test_a_short_document_is_asked_whole():
    _, model = await run(order(3)[0])
    assert "one part" not in str(model.requests)


@pytest.mark.parametrize("wrong", [{"quantity": 0}, {"quantity": "many"}, {"name": "invented"}])
async def test_a_wrong_part_is_corrected_alone(wrong):
    text, rows = order(300)
    text = text.replace("\n", "\nwidget x 7 at 9.99\n", 150).replace(
        "widget x 7 at 9.99\n", "", 149
    )

    def answer(request):
        said = extract(request)
        for line in said["record"]["lines"]:
            line |= wrong if line["name"] == "widget" and not is_correction(request) else {}
        return said

    outcome, model = await run(text, answer, checks=[Grounded("lines")])
    assert [row for row in rows_of(outcome) if row[0] != "widget"] == rows
    [correction] = filter(is_correction, model.requests)
    at = [line["name"] for line in extract(correction)["record"]["lines"]].index("widget")
    assert f"- lines[{at}].{next(iter(wrong))} = " in correction["messages"][-1]["content"]
    assert len(outcome.record.lines) == 301


@pytest.mark.parametrize("bad", ["nonsense", {"record": {"escalate": "why"}}, Reply(status=413)])
async def test_a_part_that_fails_fails_the_document_by_name(bad):
    text = order(200)[0].replace("\n", "\nPOISON\n", 100).replace("POISON\n", "", 99)
    outcome, _ = await run(
        text,
        lambda r: bad if "POISON" in document_of(r) else extract(r),
        fallback=lambda context: "later",
    )
    assert (outcome.status, outcome.record) == ("fallback", "later")
    assert re.match(r"part \d of \d: ", outcome.error)


async def test_parts_that_disagree_are_asked_to_settle_it():
    text = order(200)[0] + "Corrected. Customer: Grace"

    def answer(request):
        return {"customer": "Grace"} if "disagree" in document_of(request) else extract(request)

    outcome, model = await run(text, answer)
    assert outcome.record.customer == "Grace"
    assert all(each in document_of(model.requests[-1]) for each in ('"Ada"', "Corrected. Customer"))
    outcome, _ = await run(
        text, lambda r: {"record": {}} if "disagree" in document_of(r) else extract(r)
    )
    assert (outcome.reason, outcome.error) == (
        "disputed",
        "settling: the parts disagree on customer",
    )


async def test_a_fault_of_the_whole_goes_to_every_part_until_nothing_changes():
    text = order(100)[0].replace("Customer", "")
    outcome, model = await run(text)
    assert (outcome.reason, "customer" in outcome.error) == ("repeated_answer", True)
    assert set(calls(model).values()) == {3}


async def test_a_table_whose_sections_span_parts_keeps_its_sections():
    class Section(BaseModel):
        title: str
        names: list[str]

    class Table(BaseModel):
        sections: list[Section]

    sections = {
        f"Group{g}": [f"runner{g}n{n}" for n in range(size)]
        for g, size in enumerate([5, 250, 3, 90])
    }
    text = "\n".join(line for title, names in sections.items() for line in (title, *names))

    def answer(request):
        found = [{"title": None, "names": []}]
        for line in document_of(request).split():
            found.append({"title": line, "names": []}) if "Group" in line else found[-1][
                "names"
            ].append(line)
        return {"sections": [each for each in found if each["title"] or each["names"]]}

    outcome, _ = await run(text, answer, output=Table)
    assert {each.title: each.names for each in outcome.record.sections} == sections
    assert len(outcome.record.sections) == 4


async def test_an_item_that_cannot_be_located_stays_unless_the_last_part_gave_it():
    def answer(request):
        return {
            "record": [word.upper()[::-1] for word in re.findall(r"risk\d+", document_of(request))]
        }

    words = [f"risk{n}" for n in range(300)]
    outcome, _ = await run(
        "\n".join(words), answer, output={"type": "array", "items": {"type": "string"}}
    )
    assert outcome.record == [word.upper()[::-1] for word in words]


async def test_the_users_merge_gets_each_parts_own_items_and_is_judged():
    text, rows = order(200)

    def merge(records):
        return {
            "customer": "merged",
            "note": None,
            "lines": [n for r in records for n in r["lines"]][::-1],
        }

    assert rows_of((await run(text, merge=merge))[0]) == rows[::-1]
    assert (await run(text, merge=lambda records: {}))[0].status == "dead-letter"


async def test_a_cap_on_the_record_holds_for_all_parts_together():
    outcome, model = await run(order(600)[0], max_tokens_per_record=5000, max_output_tokens=1000)
    assert (outcome.reason, model.tokens <= 5000) == ("record_budget", True)


async def test_a_workflow_sees_only_the_merged_record():
    text, _ = order(200)
    count = Step("count", lambda context: {k: len(v.lines) for k, v in context.results.items()})
    with ScriptedModel(extract):
        outcome = await Workflow("w", Agent("orders", Order, split=Split(1000)), count).run(text)
    assert (list(outcome.record), outcome.record["count"]) == (["orders", "count"], {"orders": 200})


def test_what_needs_the_whole_document_is_refused_beside_a_split():
    with pytest.raises(SetupError, match="split cannot go with"):
        Agent("a", Order, split=Split(), checks=[Critic("x")])


async def test_items_in_the_models_own_words_are_not_placed_by_a_common_word():
    text = "".join(
        f"Clause {n}. The Tenant, and only the Tenant, does chore{n}.\n" for n in range(30)
    )

    def answer(request):
        chores = re.findall(r"chore(\d+)\.", document_of(request))
        return {
            "record": {"duties": [{"party": "Tenant", "gist": f"task number {n}!"} for n in chores]}
        }

    duty = create_model("Duty", party=str, gist=str)
    outcome, _ = await run(text, answer, 400, output=create_model("Lease", duties=list[duty]))
    assert [each.gist for each in outcome.record.duties] == [f"task number {n}!" for n in range(30)]


async def test_labels_that_the_text_lacks_stay_with_their_items_and_repeats_stay():
    names = [f"item{n // 3}" for n in range(300)]

    def answer(request):
        found = re.findall(r"item\d+", document_of(request))
        return {
            "record": {"items": [{"name": n, "kind": "stock", "tags": ["hardware"]} for n in found]}
        }

    item = create_model("Item", name=str, kind=str, tags=list[str])
    outcome, _ = await run(
        "\n".join(names), answer, 400, output=create_model("All", items=list[item])
    )
    assert [(each.name, each.tags) for each in outcome.record.items] == [
        (n, ["hardware"]) for n in names
    ]


@pytest.mark.parametrize("count", [3, 300])
async def test_a_finished_job_is_freed_without_the_garbage_collector(count):
    """A worker collects rarely, and a job holds its document, images and requests."""

    def jobs():
        return sum(isinstance(each, Job) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = jobs()
        text, rows = order(count)
        assert rows_of((await run(text))[0]) == rows
        assert jobs() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("between", ["\t", " | "])
async def test_each_part_of_a_table_sees_its_heading(between):
    def table(heading, first):
        rows = [
            heading,
            *([f"part{n}", "x 1", "", "at 2.50", "7"] for n in range(first, first + 90)),
        ]
        return "".join(f"{between[1:]}{between.join(row)}\n" for row in rows)

    def answer(request):
        names = re.findall(r"part\d+", document_of(request))
        lines = [{"name": name, "quantity": 1, "price": "2.50"} for name in names]
        return {"record": {"customer": "Ada", "note": None, "lines": lines}}

    bought, sold = (["Name", "Count", "Note", each, "2027"] for each in ("Bought", "Sold"))
    text = f"Customer: Ada\n{table(bought, 0)}\nPage 2\n{table(sold, 100)}" + "The end. " * 300
    outcome, model = await run(text, answer)
    assert [name for name, *_ in rows_of(outcome)] == re.findall(r"part\d+", text)
    for shown in map(document_of, model.requests):
        first = re.search(r"part(\d+)", shown)
        headings = re.findall("Bought|Sold", shown[: first.start()] if first else shown)
        assert headings == (["Sold" if int(first[1]) >= 100 else "Bought"] if first else [])


async def test_a_first_row_that_is_shown_again_as_a_heading_is_not_listed_twice():
    rows = [f"part{n}\tx 1\tat 2.50 each" for n in range(200)]
    outcome, model = await run("Customer: Ada\n" + "\n".join(rows))
    assert all(rows[0] in document_of(request) for request in model.requests)
    assert [name for name, *_ in rows_of(outcome)] == [f"part{n}" for n in range(200)]


async def test_a_values_evidence_is_in_the_part_that_gave_it():
    class Contract(BaseModel):
        law: str

    def answer(request):
        return {"record": {"law": "New York" if "governed" in document_of(request) else None}}

    text = "1 Broadway, New York\n" + "A clause. " * 500 + "It is governed as in New York."
    outcome, _ = await run(text, answer, output=Contract, checks=[Grounded("law")])
    assert outcome.evidence["law"]["start"] == text.rindex("New York")
