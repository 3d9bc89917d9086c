import json
import os
import socket

import pytest
from urllib3.exceptions import ProtocolError

from pixelrail.kubeflow.client import KubeflowClient, convert_cron
from pixelrail.schema.errors import PixelrailError, UsageError


@pytest.fixture
def submit(cli, kfp_server):
    def submit_run(*arguments, **options):
        target_options = ("--image", "registry.test/pixelrail:1", "--host", kfp_server.url)
        return cli(
            "kubeflow", "submit", "gs://bucket/images", *target_options, *arguments, **options
        )

    return submit_run


def test_submit_uploads_starts_and_prints_link(submit, kfp_server):
    kfp_server.token = "sesame"
    environment = os.environ | {"PIXELRAIL_KFP_TOKEN": "sesame"}
    process = submit(
        "--set",
        "train.epochs=7",
        "--namespace",
        "ada",
        "--no-push",
        "--set",
        "kubeflow.service_account=trainer",
        env=environment,
    )

    (run,) = kfp_server.records["runs"]
    assert process.stdout == f"Started: {kfp_server.url}/#/runs/details/{run['run_id']}\n"
    assert run["runtime_config"]["parameters"] == {"push": False}
    assert run["service_account"] == "trainer"
    parameters = kfp_server.get_spec(run)["root"]["inputDefinitions"]["parameters"]
    assert parameters["epochs"]["defaultValue"] == "7"
    for kind in ("pipelines", "experiments"):
        assert [record["namespace"] for record in kfp_server.records[kind]] == ["ada"]


@pytest.mark.parametrize(
    ("state", "failed", "code"),
    [
        ("SUCCEEDED", [], 0),
        ("FAILED", ["verdict"], 4),
        ("FAILED", ["trainer"], 1),
        ("CANCELED", [], 1),
    ],
)
def test_submit_wait_exits_with_run_status(submit, kfp_server, state, failed, code):
    tasks = [{"display_name": name, "state": "FAILED"} for name in failed]
    kfp_server.run_states = [{"state": state, "run_details": {"task_details": tasks}}]
    process = submit("--wait", "--json", check=False)
    assert (process.returncode, json.loads(process.stdout)["state"]) == (code, state)


def test_wait_for_run_polls_until_terminal_state(compile_yaml, kfp_server, monkeypatch):
    monkeypatch.setattr("pixelrail.kubeflow.client.POLL_SECONDS", 0)
    kfp_server.run_states = [{"state": state} for state in ("PENDING", "RUNNING", "SUCCEEDED")]
    with KubeflowClient.connect(kfp_server.url) as client:
        run = client.start_run(client.upload_pipeline(compile_yaml(), "pixelrail"), push=True)
        assert client.wait_for_run(run.id).state == "SUCCEEDED"


def test_wait_for_run_survives_dropped_connection_and_server_error(
    compile_yaml, kfp_server, monkeypatch
):
    def drop_connection_once(client, run_id):
        patch.undo()
        raise ProtocolError("Connection aborted.")

    monkeypatch.setattr("pixelrail.kubeflow.client.POLL_SECONDS", 0)
    kfp_server.run_states = [503, {"state": "SUCCEEDED"}, 404]
    expect_error = pytest.raises(PixelrailError, match="HTTP 404")
    with (
        expect_error,
        KubeflowClient.connect(kfp_server.url) as client,
        monkeypatch.context() as patch,
    ):
        run = client.start_run(client.upload_pipeline(compile_yaml(), "pixelrail"), push=True)
        patch.setattr("kfp.Client.get_run", drop_connection_once)
        assert client.wait_for_run(run.id).state == "SUCCEEDED"
        client.wait_for_run(run.id)


def test_upload_pipeline_creates_version_only_on_change(compile_yaml, kfp_server):
    with KubeflowClient.connect(kfp_server.url) as client:
        first, repeated, changed = (
            client.upload_pipeline(compile_yaml(settings), "pixelrail")
            for settings in ("", "", "train: {epochs: 3}")
        )
    assert first == repeated
    assert changed.pipeline_id == first.pipeline_id
    assert changed.version_id != first.version_id


def test_submit_cron_replaces_previous_schedule(submit, kfp_server):
    submit("--cron", "0 3 * * *")
    process = submit("--cron", "30 4 * * 1")

    old, new = kfp_server.records["recurringRuns"]
    assert (old["status"], new["status"]) == ("DISABLED", "ENABLED")
    assert new["trigger"] == {"cron_schedule": {"cron": "0 30 4 * * 1"}}
    assert int(new["max_concurrency"]) == 1
    assert new["recurring_run_id"] in process.stdout
    assert not kfp_server.records["runs"]


@pytest.mark.parametrize("expression", ["", "0 3 * *", "0 0 3 * * *", "@sometimes"])
def test_convert_cron_rejects_invalid_expression(expression):
    with pytest.raises(UsageError, match="five fields"):
        convert_cron(expression)


def test_connect_names_token_variable_on_401(compile_yaml, kfp_server):
    kfp_server.token = "sesame"
    expect_error = pytest.raises(PixelrailError, match=r"(?s)401.*PIXELRAIL_KFP_TOKEN")
    with expect_error, KubeflowClient.connect(kfp_server.url) as client:
        client.upload_pipeline(compile_yaml(), "pixelrail")


def test_connect_names_unreachable_server():
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        with (
            pytest.raises(PixelrailError, match=f"Cannot reach {url}"),
            KubeflowClient.connect(url),
        ):
            pass
