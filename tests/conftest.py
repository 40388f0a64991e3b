import base64
import contextlib
import gc
import os
import signal
import subprocess
import uuid
from types import SimpleNamespace

import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

import archives
import services
import wires
from cluster import Cluster, good
from redraft.broker.kafka.embedded import embedded_broker
from redraft.correction import decide
from redraft.engine import local
from redraft.formats import topic_names
from redraft.testing import ScriptedModel
from redraft_validators.once import made_once
from releases import RELEASES, Release
from simulation.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The fixtures that need a service. A test that chooses one by a parameter names it there.
_SERVICES = {"kafka", "secure", "redis", "postgres", "postgres_url", "page", "office"}


def pytest_addoption(parser):
    parser.addoption("--no-services", action="store_true", help="run only what needs no service")
    parser.addoption("--long", action="store_true", help="also run the long tests, as CI does")


def pytest_generate_tests(metafunc):
    given = (mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "wire" in metafunc.fixturenames and "wire" not in given:
        is_chat_only = metafunc.definition.get_closest_marker("chat_only")
        metafunc.parametrize("wire", ["openai"] if is_chat_only else wires.APIS, indirect=True)


def pytest_collection_modifyitems(config, items):
    def needs_service(item):
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        used = {*item.fixturenames, *(each for each in parameters if isinstance(each, str))}
        return used & _SERVICES or item.path.parent.name == "deploy"

    if config.getoption("--no-services"):
        config.hook.pytest_deselected(items=list(filter(needs_service, items)))
        items[:] = [each for each in items if not needs_service(each)]


def pytest_runtest_setup(item):
    is_wanted = item.config.getoption("--long") or os.environ.get("CI")
    if item.get_closest_marker("long") and not is_wanted:
        pytest.skip("it is long: add --long")


def pytest_collection_finish():
    # Each full collection would otherwise walk every imported library.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    """No test sees the developer's settings or `.env`, or what another test spent and learnt."""
    for variable in list(os.environ):
        if variable.upper().startswith(("REDRAFT_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(variable)
    monkeypatch.chdir(tmp_path)
    local._bucket.clear()
    local._learnt.clear()


@pytest.fixture
def wire(request, monkeypatch):
    """Each `ScriptedModel` speaks that API, and holds every request to its maker's own types."""
    faults = wires.speak(request.param, monkeypatch)
    yield request.param
    assert faults == []


@pytest.fixture
def reasoning(monkeypatch):
    """Each `ScriptedModel` reasons for 2,000 tokens before it answers."""
    complete = ScriptedModel._completion

    def completion(self, request, text, finish):
        is_cut = request["max_tokens"] <= 2000
        body = complete(self, request, "" if is_cut else text, "length" if is_cut else finish)
        usage, thought = body["usage"], min(request["max_tokens"], 2000)
        usage["completion_tokens_details"] = {"reasoning_tokens": thought}
        usage["completion_tokens"] += thought
        usage["total_tokens"] += thought
        return body

    monkeypatch.setattr(ScriptedModel, "_completion", completion)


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
    is_expected = os.environ.get("TEST_KAFKA_BROKER") or os.environ.get("CI")
    if is_expected and not request.config.getoption("--no-services"):
        yield request.getfixturevalue("kafka")
        return
    with contextlib.ExitStack() as stack:
        wanted = [*topic_names.of(name), *topic_names.of(f"{name}2")]
        wanted += topic_names.of(name, topic_names.REVIEWS)
        address = stack.enter_context(embedded_broker(wanted, 2))
        yield stack.enter_context(Cluster(address, name, tmp_path))


@pytest.fixture
def registry(kafka):
    """It has a login and TLS, and the cluster's settings name it."""
    from confluent_kafka.schema_registry import SchemaRegistryClient

    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out ca.pem"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    port, login = services.free_port(), base64.b64encode(b"me:registry-password").decode()
    arguments = [f"127.0.0.1:{port}", f"Basic {login}", "ca.pem", "key.pem"]
    with subprocess.Popen([services.program("test-registry"), *arguments]) as process:
        services.until(lambda: services.is_listening(port))
        url = f"https://127.0.0.1:{port}"
        settings = {
            "url": url,
            "username": "me",
            "password": "registry-password",
            "ca_file": "ca.pem",
        }
        kafka.settings |= {f"schema_registry_{name}": value for name, value in settings.items()}
        options = {"ssl.ca.location": "ca.pem", "basic.auth.user.info": "me:registry-password"}
        yield SimpleNamespace(
            client=SchemaRegistryClient({"url": url} | options),
            switch=lambda: process.send_signal(signal.SIGUSR1),
        )
        process.kill()


@pytest.fixture
def world():
    """The simulation, for a test that chooses its own faults. Its model answers rightly."""
    with World() as world:
        world.model.answers(good)
        yield world
        print(*world.trace[-60:], sep="\n")
    assert world.loop.errors == []


@pytest.fixture(scope="session")
def postgres_url():
    return services.address("TEST_POSTGRES_URL", "PostgreSQL")


@pytest.fixture
def archive(request, name, tmp_path, monkeypatch):
    """An empty archive that REDRAFT_ARCHIVE names. A test may choose "postgres" by a parameter."""
    is_postgres = getattr(request, "param", None) == "postgres"
    server = request.getfixturevalue("postgres_url") if is_postgres else None
    with archives.Archive(name, tmp_path, server) as made:
        monkeypatch.setenv("REDRAFT_ARCHIVE", made.url)
        yield made


@pytest.fixture
def redis(tmp_path):
    """A Redis server of this test's own, which it may stop and start."""
    with services.Redis(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def _browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(
            executable_path=services.program("chromium"), args=quiet
        )
        expect.set_options(timeout=60_000)
        yield browser
        browser.close()


@pytest.fixture
def page(_browser):
    """A page in Chromium. A script error on it fails the test."""
    page, errors = _browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    for context in _browser.contexts:
        context.close()
    assert errors == []


@pytest.fixture(scope="session")
def office(tmp_path_factory):
    """Has LibreOffice open a file, and save it as another kind."""
    program, folder = services.program("soffice"), tmp_path_factory.mktemp("office")

    def saved_as(kind, name, data):
        (folder / name).write_bytes(data)
        options = [f"-env:UserInstallation={folder.as_uri()}/profile", "--headless"]
        options += ["--convert-to", kind, "--outdir", folder / "saved", folder / name]
        subprocess.run([program, *options], check=True, capture_output=True)
        return (folder / "saved" / name).with_suffix("." + kind.partition(":")[0]).read_bytes()

    return saved_as


@pytest.fixture(scope="session")
def _releases(tmp_path_factory):
    return made_once(lambda format: Release(format, tmp_path_factory.mktemp("release")))


@pytest.fixture(params=RELEASES, ids=RELEASES.get)
def released(request, _releases):
    """Each release in turn."""
    return _releases(request.param)
