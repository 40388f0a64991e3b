import json
import os
import subprocess
from pathlib import PurePosixPath

import pytest

from cluster import good
from redraft.settings import Settings
from redraft.testing import ScriptedModel
from services import program


def pod_of(manifests):
    return manifests["deployment"]["spec"]["template"]["spec"]


def test_the_chart_passes_lint(run, chart, everything, tmp_path):
    (tmp_path / "everything.json").write_text(json.dumps(everything))
    run("helm", "lint", "--strict", chart)
    run("helm", "lint", "--strict", chart, "--values", tmp_path / "everything.json")


@pytest.mark.parametrize("is_in_values", [True, False], ids=["app in values", "app in image"])
def test_a_worker_runs_on_the_rendered_command_and_environment(
    is_in_values, render, kafka, redis, start_container, tmp_path
):
    app = kafka.app()
    with ScriptedModel(good) as model:
        settings = {
            "OPENAI_BASE_URL": model.base_url,
            "REDRAFT_MODEL": "from-values",
            "REDRAFT_BROKER": kafka.address,
            "REDRAFT_PARTITIONS": 2,
            "REDRAFT_TOKENS_PER_DAY": 50_000_000,
        }
        source = {"appSource": app.read_text()} if is_in_values else {"app": app.stem}
        manifests = render({"env": settings, "envSecret": "keys", "drainSeconds": 45} | source)
        secrets = {
            "keys": {"OPENAI_API_KEY": os.environ["OPENAI_API_KEY"], "REDRAFT_REDIS_URL": redis.url}
        }
        pod = pod_of(manifests)
        (container,) = pod["containers"]
        env = secrets[container["envFrom"][0]["secretRef"]["name"]]
        env |= {each["name"]: each["value"] for each in container["env"]}
        command = container["command"] + container["args"]
        if is_in_values:
            (volume,) = (each for each in pod["volumes"] if "configMap" in each)
            assert volume["configMap"]["name"] == manifests["app"]["metadata"]["name"]
            (mount,) = (m for m in container["volumeMounts"] if m["name"] == volume["name"])
            for name, text in manifests["app"]["data"].items():
                (tmp_path / name).write_text(text)
            command[-1] = str(PurePosixPath(command[-1]).relative_to(mount["mountPath"]))

        worker = start_container(command, env, tmp_path)
        kafka.send("a document")
        assert [each.kind for each in kafka.ends(1)] == ["validated"]
        assert model.requests[-1]["model"] == "from-values"
        assert worker.metric("redraft_budget_day_limit_tokens") == 50_000_000
        ports = {each["name"]: str(each["containerPort"]) for each in container["ports"]}
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            assert ports[request["port"]] == env["REDRAFT_HTTP_PORT"]
            assert worker.get(request["path"])[0] == 200
        assert worker.stop() == 0
    assert pod["terminationGracePeriodSeconds"] > int(env["REDRAFT_DRAIN_SECONDS"]) + 15 == 60


@pytest.mark.parametrize("timeout", [None, 300, "90.5"])
def test_the_drain_outlasts_the_model_s_time_out(render, timeout):
    pod = pod_of(render({"env": {"REDRAFT_MODEL_TIMEOUT_SECONDS": timeout} if timeout else {}}))
    env = {each["name"]: each["value"] for each in pod["containers"][0]["env"]}
    longest = float(timeout or Settings().model_timeout_seconds)
    assert longest < int(env["REDRAFT_DRAIN_SECONDS"]) < pod["terminationGracePeriodSeconds"] - 15


def test_a_changed_app_restarts_the_workers(render):
    one, two = (render({"appSource": text})["deployment"] for text in ("one = 1", "two = 2"))
    assert one["spec"]["template"] != two["spec"]["template"]


def test_the_monitor_reaches_workers_that_are_not_ready(render, everything):
    manifests = render(everything)
    service, monitor = manifests["service"], manifests["service-monitor"]
    labels = manifests["deployment"]["spec"]["template"]["metadata"]["labels"]
    assert service["spec"]["publishNotReadyAddresses"]
    assert service["spec"]["selector"].items() <= labels.items()
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert monitor["metadata"]["labels"]["release"] == "monitoring"


def test_an_upgrade_leaves_the_size_to_keda(render, everything):
    assert render({"replicas": 3})["deployment"]["spec"]["replicas"] == 3
    manifests = render(everything | {"replicas": 3})
    assert "replicas" not in manifests["deployment"]["spec"]
    assert manifests["scaled-object"]["spec"]["minReplicaCount"] == 3


def test_two_releases_have_two_dashboards(render, everything):
    one, two = (render(everything, release)["dashboard"]["data"] for release in ("one", "two"))
    assert one.keys() != two.keys()
    assert json.loads(*one.values())["uid"] != json.loads(*two.values())["uid"]


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ("env.OPENAI_API_KEY=hunter2", "envSecret"),
        ("env.REDRAFT_SASL_PASSWORD=hunter2", "envSecret"),
        ("env.REDRAFT_FAILOVER=hunter2", "envSecret"),
        ("env.REDRAFT_REDIS_URL=redis://:hunter2@valkey:6379", "envSecret"),
        ("env.REDRAFT_DRAIN_SECONDS=90", "drainSeconds"),
        ("env.REDRAFT_HTTP_PORT=80", "probes"),
        ("replica=3", "replica"),
        ("drainSeconds=-1", "drainSeconds"),
        ("keda.enabled=true", "serviceMonitor.enabled"),
        ("keda.enabled=true,serviceMonitor.enabled=true", "prometheusUrl"),
        ("keda.enabled=true,serviceMonitor.enabled=true,replicas=13", "maxReplicas"),
        ("keda.enabled=true,serviceMonitor.enabled=true,replicas=0", "1 or more"),
    ],
)
def test_bad_values_are_refused(chart, values, advice):
    command = [program("helm"), "template", chart, "--set", values]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert advice in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_workers_and_the_screen_take_a_cloud_identity(render, everything):
    manifests = render(everything)
    for name in ("deployment", "review-deployment"):
        own, pod = manifests[name]["spec"], manifests[name]["spec"]["template"]
        assert pod["spec"]["serviceAccountName"] == "documents"
        assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
        assert own["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
