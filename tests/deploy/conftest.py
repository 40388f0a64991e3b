import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cluster import ROOT, Worker
from services import free_port, program


@pytest.fixture
def run():
    """Runs a program that must succeed, and returns what it printed."""

    def run(name, *arguments):
        done = subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def chart():
    return ROOT / "helm" / "redraft"


@pytest.fixture
def alerts(chart):
    """The rules by name."""
    (group,) = yaml.safe_load((chart / "files" / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


@pytest.fixture
def render(run, chart, tmp_path):
    """The chart's manifests for these values, by the name of their template."""

    def render(values, release="redraft"):
        path = tmp_path / "values.json"
        path.write_text(json.dumps(values))
        text = run("helm", "template", release, chart, "--namespace", "shop", "--values", path)
        parts = text.split("---\n# Source: redraft/templates/")[1:]
        pairs = (part.split(".yaml\n", 1) for part in parts)
        return {name: yaml.safe_load(body) for name, body in pairs}

    return render


@pytest.fixture
def everything():
    """Values that turn on every optional part of the chart."""
    return {
        "appSource": (ROOT / "examples" / "trips.py").read_text(),
        "env": {"REDRAFT_BROKER": "kafka:9092", "REDRAFT_TOKENS_PER_MINUTE": 2_000_000},
        "filesSecret": "kafka-tls",
        "imagePullSecrets": [{"name": "registry"}],
        "serviceAccountName": "documents",
        "podLabels": {"azure.workload.identity/use": "true", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"team": "travel"},
        "nodeSelector": {"pool": "workers"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
        "prometheusRule": {"enabled": True},
        "dashboard": {"enabled": True},
        "review": {"enabled": True},
        "archive": {"enabled": True},
        "keda": {"enabled": True, "prometheusUrl": "http://prometheus:9090"},
    }


@pytest.fixture
def compose(run, tmp_path):
    """Compose's services, resolved in a copy of the project that has this `.env`."""

    def compose(env_file=""):
        project = tmp_path / "project"
        for folder in ("deploy", "helm", "examples"):
            shutil.copytree(ROOT / folder, project / folder)
        path = shutil.copy(ROOT / "docker-compose.yml", project)
        if env_file:
            (project / ".env").write_text(env_file)
        return json.loads(
            run("docker-compose", "-f", path, "--profile=*", "config", "--format=json")
        )["services"]

    return compose


class _Uncontained(Worker):
    """A container's command as a plain process, which inherits no variable but the PATH."""

    def __init__(self, command, env, folder, log):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = log
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # Compose renders a variable that the shell lacks as null, and the container then lacks it.
        env = {name: value for name, value in env.items() if value is not None}
        # A container has its ports to itself, and a test does not.
        env = env | {"PATH": path, "REDRAFT_HTTP_PORT": str(self.port)}
        with log.open("w") as file:
            self.process = subprocess.Popen(command, env=env, cwd=folder, stderr=file)


@pytest.fixture
def start_container(kafka, tmp_path):
    def start(command, env, folder):
        kafka.workers.append(_Uncontained(command, env, folder, tmp_path / "container.log"))
        return kafka.workers[-1] if "review" in command else kafka.workers[-1].ready()

    return start
