import contextlib
import os
import uuid

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

import services
from cluster import Cluster, good
from redraft.broker.kafka.embedded import embedded_broker
from redraft.correction import decide
from redraft.engine import local
from redraft.formats import topic_names
from releases import RELEASES, Release
from simulation.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    """No test sees the developer's settings or `.env`, or what another test spent and learnt."""
    for variable in list(os.environ):
        if variable.upper().startswith(("REDRAFT_", "OPENAI_")):
            monkeypatch.delenv(variable)
    monkeypatch.chdir(tmp_path)
    local._bucket.clear()
    local._learnt.clear()


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(decide, "_LONGEST_WAIT_SECONDS", 0.02)


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def kafka(name, tmp_path):
    """Apache Kafka."""
    with Cluster(services.address("TEST_KAFKA_BROKER", "Apache Kafka"), name, tmp_path) as cluster:
        yield cluster
    cluster.delete_topics()


@pytest.fixture
def broker(request, name, tmp_path):
    """Apache Kafka where there is one, else the embedded broker."""
    if os.environ.get("TEST_KAFKA_BROKER") or os.environ.get("CI"):
        yield request.getfixturevalue("kafka")
        return
    with contextlib.ExitStack() as stack:
        wanted = [*topic_names.of(name), *topic_names.of(f"{name}2")]
        wanted += topic_names.of(name, topic_names.REVIEWS)
        address = stack.enter_context(embedded_broker(wanted, 2))
        yield stack.enter_context(Cluster(address, name, tmp_path))


@pytest.fixture
def world():
    """The simulation, for a test that chooses its own faults. Its model answers rightly."""
    with World() as world:
        world.model.answers(good)
        yield world
        print(*world.trace[-60:], sep="\n")
    assert world.loop.errors == []


@pytest.fixture
def redis(tmp_path):
    """A Redis server of this test's own, which it may stop and start."""
    with services.Redis(tmp_path) as server:
        yield server


@pytest.fixture
def page():
    """A page in Chromium. A script error on it fails the test."""
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(
            executable_path=services.program("chromium"), args=quiet
        )
        expect.set_options(timeout=60_000)
        page, errors = browser.new_page(viewport={"width": 1280, "height": 720}), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert errors == []


@pytest.fixture(params=RELEASES, ids=RELEASES.get)
def released(request, tmp_path):
    """Each release in turn."""
    return Release(request.param, tmp_path)
