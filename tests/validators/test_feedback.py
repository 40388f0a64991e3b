"""What a model is told of its answer."""

import json

from cluster import is_correction
from redraft import Agent, Grounded
from redraft.testing import ScriptedModel
from redraft_validators import Output, Parsed

TEXTS = {"type": "object", "properties": {"name": {"type": "string"}, "types": {"type": "string"}}}


def said(schema, answer):
    found = Output(schema).read(json.dumps(answer), "", True)
    return None if isinstance(found, Parsed) else [(v.field, v.rule) for v in found.violations]


def test_it_offers_nothing_that_another_field_has_taken_and_leaves_a_way_out():
    check, record = Grounded("out", "back"), {"out": "2027-10-18", "back": "2027-10-25"}
    [alone] = check(record, "To Toronto on 18 October 2027.")
    [beside] = check(record, "To Toronto on 18 October 2027, booked on 1 May 2027.")
    assert "October" not in alone.message + beside.message
    assert ("1 May 2027" in beside.message, "escalate" in alone.message) == (True, True)
    assert "escalate" in beside.message


async def test_it_quotes_only_what_a_prompt_showed():
    def masked(context):
        return context.document.replace("4000123412", "[account]")

    agent = Agent("a", TEXTS, checks=[Grounded("name")], prompt=masked, max_retries=1)
    with ScriptedModel({"name": "4000123413"}) as model:
        await agent.run("Pay 4000123412 today")
    assert is_correction(model.requests[1])
    assert "4000123412" not in json.dumps(model.requests)


def test_a_second_record_beside_the_first_is_not_lost():
    assert said(TEXTS, {"record": {"name": "a"}, "record_2": {"name": "b"}}) == [("", "ambiguous")]
    assert said(TEXTS, {"record": {"name": "a"}, "others": [{"name": "b"}]}) == [("", "ambiguous")]
    assert said(TEXTS, {"record": {"name": "a"}, "note": {"sure": True}}) is None


def test_a_space_in_a_key_shows_and_a_long_key_is_no_misspelling():
    assert said(TEXTS, {"record": {"name ": "a", "types": "b"}}) == [('["name "]', "unknown_key")]
    assert 'not "name "' in Output(TEXTS).read('{"name ": "a"}', "").violations[0].message
    assert said(TEXTS, {"record": {"name": "a", "noUnusedTypeParameters": True}}) is None


def test_a_format_is_checked_under_a_nested_older_draft():
    old = {"$schema": "http://json-schema.org/draft-04/schema#", "id": "urn:old"}
    schema = {"properties": {"key": old | {"type": "string", "format": "uuid"}}}
    assert said(schema, {"record": {"key": "no uuid"}}) == [("key", "format")]
