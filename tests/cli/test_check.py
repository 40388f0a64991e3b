"""`redraft check` on a sound set-up, and on broken ones."""

import re

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

import services
from cluster import good, lines, redraft, write_app
from redraft import Agent, App
from redraft.app import plans
from redraft.check.models import price_findings
from redraft.settings import Settings
from redraft.testing import Reply, ScriptedModel
from replies import error, message
from services import free_port

PLAIN = "app = App(Agent(NAME, Item))"


def failed(result):
    assert result.returncode == 1, result.stdout + result.stderr
    found = (each for each in lines(result.stdout) if each["status"] == "failed")
    return "\n".join(f"{each['check']}: {each['detail']}" for each in found)


def test_a_sound_set_up_passes_and_nothing_is_published(kafka, redis, wire, tmp_path):
    app = kafka.app("""
        from redraft.check import finding, models

        # Beside other tests, reading a scan can take over 10 s, which is warned of.
        finding.SECONDS = models.SECONDS = 100
        checks = [Critic("it is polite")]
        app = App(Agent(NAME, Item, model=["gpt-6-luna", "gpt-6-sol"], checks=checks))
    """)
    (store := tmp_path / "store").mkdir()
    settings = {"redis_url": redis.url, "dollars_per_day": 5, "document_store": store.as_uri()}
    with ScriptedModel(good) as model:
        result = kafka.run("check", app, "--json", **settings)
    found = lines(result.stdout)
    assert (result.returncode, [each for each in found if each["status"] != "ok"]) == (0, [])
    for name in ("price of gpt-6-sol", "Kafka's rights", "Redis", "document store", "readers"):
        assert name in [each["check"] for each in found]
    assert len(model.requests) == 4
    assert all("response_format" in each for each in model.requests)
    assert [each for each in store.rglob("*") if each.is_file()] == []
    assert kafka.topic("input") not in AdminClient(kafka.config).list_topics(timeout=20).topics


@pytest.mark.parametrize(
    ("answer", "source", "settings", "said"),
    [
        (error(401, "Wrong key scripted-key"), PLAIN, {}, r"key was refused: check OPENAI_API_KEY"),
        (error(404), PLAIN, {}, r"not found: check REDRAFT_MODEL.*REDRAFT_API"),
        (error(429, code="insufficient_quota"), PLAIN, {}, r"check the account's billing"),
        (good, PLAIN, {"model": ""}, r"set REDRAFT_MODEL"),
        (
            error(400, "Invalid schema: too deep"),
            "app = App(Agent(NAME, Item, mode='json_schema'))",
            {},
            r"the agent's mode.*Invalid schema: too deep",
        ),
        (
            message(content="", finish_reason="length"),
            "app = App(Agent(NAME, Item, max_output_tokens=200))",
            {},
            r"still reasoning at 200 tokens: raise max_output_tokens",
        ),
        (Reply(delay_seconds=60), PLAIN, {}, r"no answer within 10 s: check OPENAI_BASE_URL"),
        (
            good,
            PLAIN,
            {"failover": '[{"base_url": "http://127.0.0.1:PORT", "api_key": "k"}]'},
            r"nothing answers: .* base_url in REDRAFT_FAILOVER",
        ),
        (good, PLAIN, {"dollars_per_day": 1}, r"price of scripted: .*set REDRAFT_PRICES"),
        (good, PLAIN, {"broker": "127.0.0.1:PORT"}, r"no Kafka broker answers"),
        (good, PLAIN, {"redis_url": "redis://127.0.0.1:PORT"}, r"Redis: .*REDRAFT_REDIS_URL"),
        (good, PLAIN, {"schema_registry_url": "http://127.0.0.1:PORT"}, r"REGISTRY_URL does not"),
        (good, "app = App(Agent(NAME, Item, publish_as='avro'))", {}, r"set REDRAFT_SCHEMA_REG"),
        (good, PLAIN, {"document_store": "file:///no/such/folder"}, r"which is no folder"),
        (good, PLAIN, {"tokens_per_hour": 5}, r"settings: REDRAFT_TOKENS_PER_HOUR is not a"),
        (
            good,
            "app = App(Agent(NAME, Item, max_tokens_per_record=500))",
            {},
            r"over max_tokens_per_record: raise",
        ),
        (
            good,
            PLAIN,
            {"tenant_header": "team", "tenant_limits": '{"*": {"tokens_per_day": 100}}'},
            r"over its tenant's tokens_per_day: raise",
        ),
        (
            good,
            "import contextlib\n@contextlib.asynccontextmanager\nasync def life(app):\n"
            "    yield\n    1 / 0\napp = App(Agent(NAME, Item), lifespan=life)",
            {},
            r"lifespan: the lifespan failed: .*ZeroDivisionError",
        ),
        (good, "app = 1 / 0", {}, r"app: cannot load .*ZeroDivisionError"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value)[:20] if isinstance(value, str) else "",
)
@pytest.mark.long
def test_a_broken_set_up_is_named_with_its_fix(tmp_path, answer, source, settings, said):
    settings = {k: str(v).replace("PORT", str(free_port())) for k, v in settings.items()}
    with ScriptedModel(answer):
        result = redraft("check", write_app(tmp_path, "a", source), "--json", **settings)
    [line] = failed(result).splitlines()
    assert re.search(said, line)
    assert "scripted-key" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    "settings", [{"dollars_per_day": 1}, {"tokens_per_day": 9**9, "redis_url": "redis://HERE"}]
)
def test_no_call_is_made_that_the_budget_could_not_count(tmp_path, settings):
    settings = {k: str(v).replace("HERE", f"127.0.0.1:{free_port()}") for k, v in settings.items()}
    with ScriptedModel(good) as model:
        result = redraft("check", write_app(tmp_path, "a", PLAIN), "--json", **settings)
    assert (lines(result.stdout)[0]["status"], model.requests) == ("skipped", [])


@pytest.mark.parametrize(
    ("answer", "said"), [("I am a teapot", "no JSON"), (message(refusal="No."), "declines")]
)
def test_an_answer_that_is_no_record_is_warned_of(tmp_path, answer, said):
    with ScriptedModel(answer):
        result = redraft("check", write_app(tmp_path, "a", PLAIN), "--json")
    first = lines(result.stdout)[0]
    assert (first["status"], said in first["detail"]) == ("warning", True)


def test_a_regional_address_needs_a_price_of_its_own():
    [plan] = plans(App(Agent("a", {}, model="gpt-6-luna"))).values()
    settings = Settings(OPENAI_BASE_URL="https://x.openai.azure.com/openai/v1", dollars_per_day=1)
    [found] = price_findings([plan], settings)
    assert (found.status, "REDRAFT_PRICES" in found.detail) == ("failed", True)


def test_kafkas_login_rights_and_retention(kafka):
    kafka.create("input", config={"retention.ms": "600000"})
    kafka.create("retry", config={"cleanup.policy": "compact"})
    kafka.create("starts", config={"retention.ms": "3600000"})
    kafka.create("validated")
    admin = AdminClient(kafka.config)
    for kind, name, who in (
        (ResourceType.TOPIC, kafka.topic("validated"), "tester"),
        (ResourceType.GROUP, kafka.name, "somebody"),
    ):
        only = (f"User:{who}", "*", AclOperation.READ, AclPermissionType.ALLOW)
        acl = AclBinding(kind, name, ResourcePatternType.LITERAL, *only)
        admin.create_acls([acl])[acl].result()
    login = {
        "broker": services.address("TEST_KAFKA_SECURE_BROKER", "Apache Kafka"),
        "ssl_ca_file": services.address("TEST_KAFKA_CA", "Apache Kafka"),
        "sasl_username": "tester",
    }
    app = kafka.app("app = App(Agent(NAME, Item, source=Source(NAME + '.raw', start='latest')))")
    with ScriptedModel(good):
        wrong = kafka.run("check", app, "--json", **login, sasl_password="wrong-password")
        said = failed(
            kafka.run(
                "check", app, "--json", **login, sasl_password="test-password", tokens_per_day=9**9
            )
        )
    assert "refused the login" in failed(wrong)
    for words in (
        f"may not write {kafka.name}.validated: allow Write",
        f"may not join the group {kafka.name}",
        f"no topic {kafka.name}.raw",
        ".input deletes even unfinished messages after 0.167 h",
        ".retry is compacted",
        ".starts deletes after 1 h what must be kept",
        "REDRAFT_TOKENS_PER_DAY needs it: set REDRAFT_REDIS_URL",
    ):
        assert words in said
