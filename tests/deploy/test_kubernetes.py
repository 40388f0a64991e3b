"""The chart's core manifests, on a real API server. There is no node, so no pod runs."""

import contextlib
import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

import pytest

from services import free_port, program, until

NAMESPACE = "/api/v1/namespaces/shop"
CUSTOM = {"ServiceMonitor", "PrometheusRule", "ScaledObject"}


@contextlib.contextmanager
def running(log, name, **flags):
    command = [program(name), *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items())]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield
        finally:
            process.kill()
            print(log.read_text()[-2000:])


@pytest.fixture
def api(run, tmp_path):
    """A function from a path, and a manifest to post there, to the reply's status and text."""
    key, cert, tokens = tmp_path / "key.pem", tmp_path / "cert.pem", tmp_path / "tokens.csv"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *request.split(), "-keyout", key, "-out", cert)
    token = secrets.token_hex()
    tokens.write_text(f"{token},tester,1,system:masters\n")
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, context = free_port(), ssl.create_default_context(cafile=cert)

    def call(path, manifest=None):
        request = urllib.request.Request(
            f"https://127.0.0.1:{port}{path}",
            data=manifest and json.dumps(manifest).encode(),
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        )
        try:
            with urllib.request.urlopen(request, context=context, timeout=60) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as reply:
            return reply.code, reply.read().decode()
        except OSError as error:
            return None, str(error)

    with (
        running(
            tmp_path / "etcd.log",
            "etcd",
            data_dir=tmp_path / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        ),
        running(
            tmp_path / "api.log",
            "kube-apiserver",
            etcd_servers=store,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            tls_cert_file=cert,
            tls_private_key_file=key,
            token_auth_file=tokens,
            service_account_issuer="test",
            service_account_key_file=cert,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
            # No controller runs to make the namespace's default account.
            disable_admission_plugins="ServiceAccount",
        ),
    ):
        until(lambda: call("/readyz")[0] == 200, 240)
        yield call


@pytest.mark.timeout(400)
def test_a_restricted_namespace_accepts_the_manifests(api, render, everything):
    def create(manifest):
        version = manifest["apiVersion"]
        base = NAMESPACE if version == "v1" else f"/apis/{version}/namespaces/shop"
        return api(f"{base}/{manifest['kind'].lower()}s?fieldValidation=Strict", manifest)

    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    assert api("/api/v1/namespaces", {"metadata": {"name": "shop", "labels": labels}})[0] == 201

    # The second name is as long as Helm allows.
    for release, values in (("plain", {}), ("x" * 53, everything)):
        manifests = render(values, release)
        template = manifests["deployment"]["spec"]["template"]
        # The security standard is enforced on pods, not on the Deployment that would make them.
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": release}}
        pod["spec"] = template["spec"]
        for manifest in (*manifests.values(), pod):
            if manifest["kind"] not in CUSTOM:
                status, text = create(manifest)
                assert status == 201, text

    database = pod | {
        "metadata": {"name": "archive"},
        "spec": manifests["archive"]["spec"]["template"]["spec"],
    }
    database["spec"]["volumes"] = [{"name": "data", "emptyDir": {}}]
    assert create(database)[0] == 201

    pod["metadata"]["name"] = "refused"
    del pod["spec"]["securityContext"]
    status, text = create(pod)
    assert status == 403 and "PodSecurity" in text
    pod["spec"]["misspelt"] = True
    assert create(pod)[0] == 400
