import json

import pytest

from pixelrail.schema.errors import UsageError

MYSQL = {"host": "10.0.0.3", "secret": "projects/demo/secrets/mysql"}
SETTINGS = {"root": "gs://bucket/out", "mysql": MYSQL}


@pytest.mark.slow
def test_compile_command_writes_pipeline_that_vertex_client_loads(cli, tmp_path):
    """Constructing a `PipelineJob` sends no request."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import aiplatform

    nodes = {"Trainer": {"cpu": 8, "gpus": 1, "gpu_type": "NVIDIA_TESLA_T4"}}
    file, setting = tmp_path / "p.yaml", f"kubeflow={json.dumps(SETTINGS | {'nodes': nodes})}"
    options = ("--target", "vertex", "--image", "i", "-o", file, "--set", setting)
    cli("kubeflow", "compile", "gs://bucket/images", *options)
    job = aiplatform.PipelineJob(
        "test",
        str(file),
        pipeline_root="gs://bucket/vertex",
        parameter_values={"push": False, "epochs": "3"},
        project="demo",
        location="us-central1",
        credentials=AnonymousCredentials(),
    ).to_dict()

    assert "kubernetes" not in file.read_text()
    assert job["runtimeConfig"]["parameterValues"] == {"push": False, "epochs": "3"}
    trainer = job["pipelineSpec"]["deploymentSpec"]["executors"]["exec-trainer"]["container"]
    assert trainer["resources"]["resourceCpuLimit"] == "8"
    assert trainer["resources"]["accelerator"]["resourceType"] == "NVIDIA_TESLA_T4"
    tasks = job["pipelineSpec"]["components"]["comp-exit-handler-1"]["dag"]["tasks"]
    assert not any(task.get("cachingOptions") for task in tasks.values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"root": "/mnt/pixelrail/out"}, "mounts no volume"),
        ({"mysql": {"host": "10.0.0.3"}}, "projects/PROJECT/secrets/NAME"),
        ({"mysql": {"secret": MYSQL["secret"]}}, "mysql.host is missing"),
        ({"pvc": "data"}, "kubeflow.pvc needs Kubernetes"),
        ({"pod": {"tolerations": [{"key": "a"}]}}, "pod.tolerations needs Kubernetes"),
        ({"nodes": {"Trainer": {"gpus": 1}}}, "nodes.Trainer.gpu_type"),
    ],
)
def test_compile_pipeline_rejects_settings_that_vertex_lacks(compile_yaml, changes, message):
    with pytest.raises(UsageError, match=message):
        compile_yaml(f"kubeflow: {json.dumps(SETTINGS | changes)}", target="vertex")
