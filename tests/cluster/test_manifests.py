import json
import secrets
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.cluster

MANIFESTS = Path(__file__).parents[2] / "kubeflow" / "manifests"


@pytest.fixture(scope="module")
def kubectl(tools_directory, servers, tmp_path_factory):
    """A kubectl runner for a kube-apiserver without nodes, which stores pods but runs none."""
    binaries, home = tools_directory / "kubernetes" / "bin", tmp_path_factory.mktemp("kubernetes")
    etcd, peers, api = servers.find_free_ports(3)
    store, token, key = f"http://127.0.0.1:{etcd}", secrets.token_hex(), home / "accounts.key"
    (home / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key], check=True)

    command = [binaries / "etcd", f"--data-dir={home}/etcd", f"--listen-client-urls={store}"]
    command += [f"--advertise-client-urls={store}", f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    servers.start("etcd", command, "ready to serve client requests")
    command = [
        binaries / "kube-apiserver",
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={api}"),
        *(f"--etcd-servers={store}", f"--cert-dir={home}", f"--token-auth-file={home}/tokens.csv"),
        *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
        *("--service-account-issuer=https://localhost", "--endpoint-reconciler-type=none"),
    ]
    servers.start("kube-apiserver", command, "Serving securely")

    def run_kubectl(*arguments, **options):
        command = [
            binaries / "kubectl",
            *("--kubeconfig=/dev/null", f"--cache-dir={home}/cache", "--namespace=kubeflow"),
            *(f"--server=https://127.0.0.1:{api}", f"--token={token}"),
            f"--certificate-authority={home}/apiserver.crt",
        ]
        return subprocess.run([*command, *arguments], capture_output=True, text=True, **options)

    run_kubectl("wait", "--for=create", "namespace/default", "--timeout=300s", check=True)
    run_kubectl("create", "namespace", "kubeflow", check=True)
    return run_kubectl


def set_warning_level(kubectl, level):
    label = f"pod-security.kubernetes.io/warn={level}"
    kubectl("label", "--overwrite", "namespace", "kubeflow", label, check=True)


def test_manifests_apply_without_warnings(kubectl):
    set_warning_level(kubectl, "baseline")
    result = kubectl("apply", "--validate=strict", "--kustomize", MANIFESTS, "--output=json")
    assert (result.returncode, result.stderr) == (0, "")
    kinds = {item["kind"] for item in json.loads(result.stdout)["items"]}
    assert kinds >= {"PersistentVolumeClaim", "StatefulSet", "HorizontalPodAutoscaler"}


def test_strict_validation_rejects_misspelled_field(kubectl):
    manifest = (MANIFESTS / "serving.yaml").read_text().replace("livenessProbe", "livenesProbe")
    result = kubectl("create", "--validate=strict", "--dry-run=server", "-f", "-", input=manifest)
    assert 'unknown field "spec.template.spec.containers[0].livenesProbe"' in result.stderr


@pytest.mark.parametrize(
    ("name", "is_compliant"), [("serving", True), ("mysql", True), ("volume", False)]
)
def test_manifests_meet_restricted_policy_except_volume_job(kubectl, name, is_compliant):
    set_warning_level(kubectl, "restricted")
    renamed = (MANIFESTS / f"{name}.yaml").read_text().replace("name: pixelrail", "name: copy")
    result = kubectl("create", "--dry-run=server", "-f", "-", input=renamed, check=True)
    assert ("would violate PodSecurity" not in result.stderr) == is_compliant
