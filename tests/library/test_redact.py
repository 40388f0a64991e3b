"""`redact=`: no private value is in any request, and each is back in the record."""

import json
import re
from random import Random

import pytest
from pydantic import BaseModel, field_validator

from redraft import (
    Agent,
    Critic,
    Grounded,
    Inbox,
    SecondOpinion,
    SetupError,
    Split,
    Step,
    Violation,
    Workflow,
)
from redraft.correction.mask import Mask
from redraft.testing import ScriptedModel

PATTERNS = [r"[\w.]+@[\w.]+\w", r"\+\d[\d ]{8,}\d", r"(?<=Name: ).+"]
PLACEHOLDER = r"\[PRIVATE_\d+\]"


class Person(BaseModel):
    name: str
    email: str
    phone: str

    @field_validator("phone")
    @classmethod
    def respelt(cls, phone):
        return phone.replace(" ", "")


def planted(random):
    def word():
        return "".join(random.choices("bcdfghjkqvxz", k=random.randint(4, 9)))

    name = f"{word().title()} {random.choice(['', 'Ö', chr(34), chr(92)])}{word().title()}"
    digits = " ".join(f"{random.randrange(10**4):04}" for _ in range(3))
    return {"name": name, "email": f"{word()}.{word()}@{word()}.org", "phone": f"+{digits}"}


def text_of(person, random, lines=0):
    filler = [f"Line {n} says nothing of note." for n in range(lines)]
    own = [f"{key.title()}: {value}" for key, value in person.items()]
    for each in (*own, f"Signed, {person['name']}"):
        filler.insert(random.randint(0, len(filler)), each)
    return "\n".join(filler)


def leaks(people, requests):
    """Any word of a private value, in any case and with any signs between."""
    said = json.dumps(requests, ensure_ascii=False).lower()
    letters = re.sub(r"[\W_]", "", said)
    words = (w for x in people for value in x.values() for w in re.findall(r"[^\W_]{4,}", value))
    return [each for each in words if each.lower() in letters]


def copying(request):
    """It copies what stands after each label, as a model would."""
    system, *turns = (each["content"] for each in request["messages"])
    if "You review" in system:
        return {"problems": []}
    own = next((each for each in reversed(turns) if re.search("Line |Name: ", each)), "")
    found = {key: re.search(rf"^{key.title()}: (.+)", own, re.M) for key in Person.model_fields}
    return {key: each and each[1] for key, each in found.items()}


def finder(text):
    return [found.span() for each in PATTERNS for found in re.finditer(each, text)]


@pytest.mark.parametrize("seed", range(12))
async def test_no_planted_value_is_in_any_request(wire, seed):
    random = Random(seed)
    person, *others = people = [planted(random) for _ in range(3)]
    is_long, failures = seed % 3 == 0, [1, 2]

    def fails_twice(record, document):
        spelt = [record.name.upper(), record.email.replace(".", " . "), record.phone[-8:]]
        spelt += [repr(record), "-".join(record.phone), record.email[:9]]
        return Violation("email", f"{failures.pop()}: {spelt}") if failures else None

    checks = [Grounded("name", "email"), fails_twice]
    options = {"split": Split(400)} if is_long else {}
    if seed % 3 == 1:
        checks += [Critic("Be right."), SecondOpinion("email")]
    if seed % 3 == 2:
        options["prompt"] = lambda context: f"{context.document}\nTo {person['name'].lower()}"
    agent = Agent(
        "people",
        Person,
        examples=[(text_of(each, random), each) for each in others],
        nearest_examples=seed % 2,
        checks=checks,
        redact=finder if seed % 4 < 2 else PATTERNS,
        max_retries=4,
        **options,
    )
    with ScriptedModel(copying) as model:
        outcome = await agent.run(text_of(person, random, 60 * is_long))
    assert (outcome.status, failures) == ("validated", []), outcome.error
    assert outcome.record == Person(**person)
    assert leaks(people, model.raw_requests) == []
    assert re.search(PLACEHOLDER, json.dumps(model.raw_requests))


async def test_the_search_for_leaks_finds_them():
    person = planted(random := Random(0))
    with ScriptedModel(copying) as model:
        await Agent("people", Person, redact=PATTERNS[:2]).run(text_of(person, random))
    assert len(leaks([person], model.requests)) == 2


async def test_spans_are_found_once_and_before_the_document_is_cut():
    seen, secret = [], " ".join(f"secret{n}" for n in range(60))

    def find(text):
        seen.append(text)
        return [(at := text.index("secret0"), at + len(secret))]

    schema = {"type": "object", "properties": {"note": {"type": ["string", "null"]}}}
    text = f"{'Some words. ' * 40}{secret} {'More words. ' * 200}"

    def answer(request):
        found = re.search(PLACEHOLDER, request["messages"][1]["content"])
        return {"note": found and found[0]}

    with ScriptedModel(answer) as model:
        outcome = await Agent("notes", schema, redact=find, split=Split(300)).run(text)
    assert (outcome.record, seen) == ({"note": secret}, [text])
    assert len(model.requests) > 8
    assert "secret" not in json.dumps(model.requests)


async def test_a_placeholder_that_stands_for_nothing_is_corrected():
    person = planted(random := Random(1))
    agent = Agent("people", Person, redact=PATTERNS, examples=[(text_of(person, random), person)])
    wrong = {"name": "[PRIVATE_E1]", "email": "[PRIVATE_77]", "phone": "1"}
    with ScriptedModel(wrong, copying):
        outcome = await agent.run(text_of(person, random))
    assert [each.rule for each in outcome.history[0].violations] == ["placeholder"] * 2
    assert outcome.record == Person(**person)


def test_a_documents_own_placeholder_stays_its_text():
    mask = Mask("[PRIVATE_1] wrote to ana@x.org, and ana@x.org replied", [(21, 30)])
    assert mask.text == "[PRIVATE_1] wrote to [PRIVATE_2], and [PRIVATE_2] replied"
    assert mask.restore("[PRIVATE_1] PRIVATE_2") == "[PRIVATE_1] ana@x.org"
    assert mask.violations(["[PRIVATE_1]"]) == []


@pytest.mark.parametrize(
    "find", [lambda text: None, lambda text: [(0, 999)], lambda text: ["ab"], lambda text: 1 / 0]
)
async def test_a_function_that_fails_sends_nothing(find):
    with ScriptedModel({}) as model:
        outcome = await Agent("people", Person, redact=find).run("Name: Ana")
    assert (outcome.reason, model.requests) == ("step_failed", [])


async def test_an_inbox_masks_what_its_kinds_do():
    person = planted(random := Random(2))
    kind = Workflow("own", Agent("people", Person, redact=PATTERNS), Step("s", lambda context: 1))
    sorting = {"documents": [{"kind": "person", "pages": [1]}]}
    with ScriptedModel(sorting, copying) as model:
        outcome = await Inbox("mail", {"person": kind}).run(text_of(person, random), id="m")
    assert outcome.pieces["m#1"].record["people"]["email"] == person["email"]
    assert leaks([person], model.requests) == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"redact": ["a"], "images": True}, "images=True"),
        ({"redact": "a+"}, "takes a list"),
        ({"redact": ["("]}, "no regular expression"),
        ({"redact": [b"a"]}, "must be text"),
        ({"redact": lambda text, more: []}, r"must take \(text\)"),
    ],
)
def test_what_cannot_mask_is_refused(options, said):
    with pytest.raises(SetupError, match=said):
        Agent("people", Person, **options)
