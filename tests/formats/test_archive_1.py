"""An archive whose tables have version 1 opens whole, on both databases."""

import json
from pathlib import Path

import pytest

from archives import on_both
from cluster import good, lines, redraft
from redraft import Agent
from redraft.archive.database import Database
from redraft.correction.erasure import Subject
from redraft.testing import ScriptedModel
from simulation.world import Item

FOLDER = Path(__file__).parent / "archive-1"
pytestmark = on_both


@pytest.fixture(autouse=True)
def _restored(archive):
    with archive.connect() as connection:
        if archive.server:
            connection.execute((FOLDER / "postgres.sql").read_text())
        else:
            connection.executescript((FOLDER / "sqlite.sql").read_text())


def test_each_document_is_explained_and_in_the_view(archive):
    expected = json.loads((FOLDER / "explained.json").read_text())
    for id, told in expected.items():
        found = lines(
            redraft("explain", "flow" if id == "booked" else "items", id, "--json").stdout
        )
        assert [
            {key: new[key] for key in old} for old, new in zip(told, found, strict=True)
        ] == told
    assert archive.records() == {id: told[-1]["record"] for id, told in expected.items()}


async def test_its_records_are_reused_and_its_erasures_hold(archive):
    agent = Agent("items", Item, reuse=True, nearest_examples=1)
    with ScriptedModel(good) as model:
        texts = [(await agent.run(f"Timber {x}")).record.text for x in ("hard", "plain", "booked")]
    assert (texts, len(model.requests)) == (["mended", "corrected", "Timber booked"], 1)
    with (database := Database(archive.url)).transaction():
        covered = [database.erasures.cover(Subject("items", "", id)) for id in ("erased", "plain")]
    database.close()
    assert covered == [True, False]
