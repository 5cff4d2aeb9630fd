"""A real API server with KubeRay's RayJob definition. No operator runs, and so no pod."""

import json
import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml

import terratrain
from cluster.hosts import OWN_ADDRESS
from cluster.services import running
from helpers import cli, cli_json, wait_until

pytestmark = pytest.mark.cluster
SETTINGS = [
    "cluster.nodes=2",
    "cluster.gpus=8",
    "cluster.secrets=[mlflow,s3]",
    "cluster.volumes.cubes=/data",
    "data.source=/data/a 'cube' $(HOME).zarr",
]


def kubectl(*arguments, text=None):
    return subprocess.run(["kubectl", *arguments], input=text, capture_output=True, text=True)


@pytest.fixture(scope="module", autouse=True)
def api_server(tmp_path_factory, real_data):
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    subprocess.run(["openssl", "genrsa", "-out", folder / "key.pem"], check=True)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    server = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "tests", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "admin"}}],
        "current-context": "tests",
    }
    (folder / "config").write_text(json.dumps(config))
    options = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": OWN_ADDRESS,
        "cert-dir": folder,
        "token-auth-file": folder / "tokens.csv",
        "service-account-issuer": "tests",
        "service-account-key-file": folder / "key.pem",
        "service-account-signing-key-file": folder / "key.pem",
        "disable-admission-plugins": "ServiceAccount",
    }
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("KUBECONFIG", str(folder / "config"))
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        stack.enter_context(running(["etcd", f"--data-dir={folder}/etcd"], lambda: True, {}))
        command = ["kube-apiserver", *(f"--{name}={value}" for name, value in options.items())]
        stack.enter_context(
            running(command, lambda: not kubectl("get", "namespace", "default").returncode, {})
        )
        definition = real_data / "kubernetes" / "ray.io_rayjobs.yaml"
        assert not kubectl("create", "-f", definition).returncode
        wait_until(lambda: not kubectl("get", "rayjobs").returncode)
        yield


def test_the_manifest_passes_strict_validation_and_so_do_its_pods():
    command = ["sweep", "gpt_scaling", *SETTINGS]
    manifest = cli("submit", "kubernetes", "--dry-run", "--", *command).stdout
    check = ["create", "--validate=strict", "--dry-run=server", "-f", "-"]
    assert (done := kubectl(*check, text=manifest)).returncode == 0, done.stderr
    assert "unknown field" in kubectl(*check, text=manifest.replace("authOptions", "auth")).stderr
    cluster = next(yaml.safe_load_all(manifest))["spec"]["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, **group["template"]}
        assert (done := kubectl(*check, text=json.dumps(pod))).returncode == 0, done.stderr


def test_a_job_is_submitted_watched_cancelled_and_submitted_again():
    job = cli_json("train", "vegetation", "cluster=kubernetes", *SETTINGS)
    created = json.loads(kubectl("get", "rayjob", job["job_id"], "-o", "json").stdout)
    packed = json.loads(kubectl("get", "configmap", job["job_id"], "-o", "json").stdout)
    assert packed["metadata"]["ownerReferences"][0]["uid"] == created["metadata"]["uid"]
    assert terratrain.status(job["run_id"])["status"] == "RUNNING"
    assert terratrain.cancel(job["run_id"])["status"] == "KILLED"

    again = terratrain.resume(job["run_id"], ["cluster.nodes=4"])
    ending = {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "message": "Worker 3 failed."}
    patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": ending})]
    assert not kubectl("patch", "rayjob", again["job_id"], *patch).returncode
    status = terratrain.status(job["run_id"])
    assert (status["status"], status["message"]) == ("FAILED", "Worker 3 failed.")

    checks = cli_json("doctor", "cluster=kubernetes", code=1)["checks"]
    assert '"terratrain" not found' in checks[-1]["detail"]
