import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from cluster import ROOT, good
from redraft.testing import ScriptedModel
from services import until


def dockerfile(instruction):
    return re.findall(rf"^{instruction} (.*)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def mounts(service):
    binds = (each for each in service.get("volumes", ()) if each["type"] == "bind")
    return {each["target"]: Path(each["source"]) for each in binds}


def test_ports_are_on_loopback_and_mounted_files_exist(compose):
    services = compose()
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for service in services.values():
        assert all(source.exists() for source in mounts(service).values())
    worker = services["worker"]
    assert (mounts(worker)[dockerfile("WORKDIR")[-1]] / worker["command"][-1]).is_file()


def test_a_worker_runs_on_the_rendered_command_and_environment(
    compose, kafka, redis, start_container
):
    app = kafka.app()
    with ScriptedModel(good):
        services = compose(
            f"APP={app.name}\nAPP_DIR={app.parent}\nREDRAFT_BROKER=localhost:9092\n"
            "REDRAFT_PARTITIONS=2\nREDRAFT_TOKENS_PER_DAY=1000000\n"
        )
        service = services["worker"]
        env = service["environment"]
        listeners = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
        assert f"STACK://{env['REDRAFT_BROKER']}" in listeners
        # Only Compose's network knows the services' names.
        here = {"kafka:29092": kafka.address, "redis://valkey:6379/0": redis.url}
        worker = start_container(
            json.loads(*dockerfile("ENTRYPOINT")) + service["command"],
            {name: here.get(value, value) for name, value in env.items()},
            mounts(service)[dockerfile("WORKDIR")[-1]],
        )
        kafka.send("a document")
        assert [each.kind for each in kafka.ends(1)] == ["validated"]
        assert worker.metric("redraft_budget_day_limit_tokens") == 1_000_000

        _, *check = service["healthcheck"]["test"]
        check = [word.replace(env["REDRAFT_HTTP_PORT"], str(worker.port)) for word in check]
        check[0] = shutil.which(check[0], path=Path(sys.executable).parent)
        assert subprocess.run(check).returncode == 0
        assert worker.stop() == 0
        assert subprocess.run(check, capture_output=True).returncode != 0
    minutes, _, seconds = service["stop_grace_period"].removesuffix("s").rpartition("m")
    grace = 60 * int(minutes or 0) + int(seconds)
    assert grace > int(env["REDRAFT_DRAIN_SECONDS"]) + 15


def test_the_key_may_come_from_the_env_file(compose):
    env = compose("OPENAI_API_KEY=from-the-file\n")["worker"]["environment"]
    assert env["OPENAI_API_KEY"] == "from-the-file"


def test_prometheus_accepts_its_files_and_looks_for_the_workers(compose, run, tmp_path):
    services = compose()
    for target, source in mounts(services["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).relative_to("/etc/prometheus"))
    assert "1 rule files found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")
    (job,) = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    (lookup,) = job["dns_sd_configs"]
    (name,) = lookup["names"]
    assert str(lookup["port"]) == services[name]["environment"]["REDRAFT_HTTP_PORT"]


def test_grafana_is_pointed_at_the_dashboard_and_prometheus(compose):
    services = compose()
    files = mounts(services["grafana"])

    def provisioned(kind):
        (path,) = files[f"/etc/grafana/provisioning/{kind}"].iterdir()
        return yaml.safe_load(path.read_text())

    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert json.loads(files[home].read_text())["panels"]
    assert provisioned("dashboards")["providers"][0]["options"]["path"] == str(Path(home).parent)
    port = services["prometheus"]["ports"][0]["target"]
    assert provisioned("datasources")["datasources"][0]["url"] == f"http://prometheus:{port}"


def test_the_image_build_is_given_all_that_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = [*wheel["packages"], *wheel["force-include"], project["project"]["readme"]]
    lines = [line.split()[:-1] for line in dockerfile("COPY") if not line.startswith("--from")]
    copied = {source for line in lines for source in line}
    assert copied == {Path(each).parts[0] for each in needed} | {
        "pyproject.toml",
        "constraints.txt",
    }
    let_in = re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert set(let_in) == copied


@pytest.mark.parametrize(("extras", "wanted"), [("", "."), ("ocr,s3", ".[ocr,s3]")])
def test_the_image_installs_the_extras_that_it_is_given(extras, wanted):
    assert dockerfile("ARG") == ['EXTRAS=""']
    arguments = dockerfile("RUN")[0].partition("pip install")[2]
    done = subprocess.run(
        ["sh", "-c", f'printf "%s\\n" {arguments}'],
        env={"EXTRAS": extras},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-3:] == ["-c", "constraints.txt", wanted]


def test_ocr_brings_no_library_that_needs_a_display():
    """The image has no libGL."""
    pinned = re.findall(r"^opencv[\w-]*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert pinned == ["opencv-python-headless"]


@pytest.mark.parametrize("tool", ["compose", "helm"])
def test_the_review_screen_runs_as_rendered_and_asks_for_a_login(
    tool, compose, render, kafka, start_container
):
    app = kafka.app("app = App(Agent(NAME, Item, review=Review()))")
    if tool == "compose":
        service = compose(f"APP={app.name}\n")["review"]
        command, env = ["redraft", *service["command"]], service["environment"]
    else:
        manifests = render({"app": app.name, "review": {"enabled": True}})
        pod = manifests["review-deployment"]["spec"]["template"]
        assert manifests["review-service"]["spec"]["selector"] == pod["metadata"]["labels"]
        assert (
            not manifests["service"]["spec"]["selector"].items()
            <= pod["metadata"]["labels"].items()
        )
        (own,) = pod["spec"]["containers"]
        command, env = own["command"] + own["args"], {e["name"]: e["value"] for e in own["env"]}
    kafka.create("retry")
    env |= {"REDRAFT_BROKER": kafka.address, "REDRAFT_REVIEW_USERS": '{"ana": "a secret"}'}
    screen = start_container(command, env, app.parent)
    until(lambda: screen.get("/healthz")[0] == 200)
    assert screen.get("/")[0] == 401


@pytest.mark.parametrize("tool", ["compose", "helm"])
def test_workers_and_screens_are_pointed_at_the_archive_that_is_started(tool, compose, render):
    if tool == "compose":
        [line] = re.findall(r"REDRAFT_ARCHIVE=\S+", (ROOT / "docker-compose.yml").read_text())
        services, host = compose(line), "archive"
        server = services[host]["environment"]
        urls = [services[each]["environment"]["REDRAFT_ARCHIVE"] for each in ("worker", "review")]
    else:
        manifests = render({"review": {"enabled": True}, "archive": {"enabled": True}})
        names = "archive", "deployment", "review-deployment"
        pods = [manifests[each]["spec"]["template"] for each in names]
        server, *clients = (
            {
                x["name"]: x.get("value") or x["valueFrom"]
                for x in pod["spec"]["containers"][0]["env"]
            }
            for pod in pods
        )
        assert [each["POSTGRES_PASSWORD"] for each in clients] == [server["POSTGRES_PASSWORD"]] * 2
        service = manifests["archive-service"]
        assert service["spec"]["selector"] == pods[0]["metadata"]["labels"]
        host, urls = service["metadata"]["name"], [each["REDRAFT_ARCHIVE"] for each in clients]
    # The image names its database after its user.
    user = server["POSTGRES_USER"]
    assert {(x.username, x.hostname, x.path) for x in map(urlsplit, urls)} == {
        (user, host, f"/{user}")
    }
