import os
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from history_builder import HistoryBuilder

from pixelrail.data.demo.generator import draw_demo
from pixelrail.kubeflow import parameters, pod
from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.operations import lock
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory

pytestmark = pytest.mark.slow


@pytest.fixture
def config(tmp_path):
    draw_demo(tmp_path / "images", "classify", 60, side=64)
    cluster = f"kubeflow={{mount: {tmp_path}, root: {tmp_path}/out, mysql: null}}"
    return load_config(tmp_path / "images", [cluster])


def run_pod(config, node):
    """Run a node as its pod would, and return the exit code."""
    try:
        with pod.report_errors():
            pod.run_node(config, node.value, "kfp-run", push=True)
    except SystemExit as error:
        return error.code
    return 0


def load_run(config):
    (run,) = History.open(config.kubeflow.root).runs
    return run


def count_executions(config):
    return len(History.open(config.kubeflow.root).store.get_executions())


def test_run_node_retry_clears_failure(config, tmp_path):
    (tmp_path / "images").rename(tmp_path / "unmounted")
    assert run_pod(config, NodeId.EXAMPLE_GEN) == 2
    assert load_run(config).state == "failed"
    assert str(tmp_path / "images") in load_run(config).reasons[0]

    (tmp_path / "unmounted").rename(tmp_path / "images")
    assert run_pod(config, NodeId.EXAMPLE_GEN) == 0
    run = load_run(config)
    assert (run.state, run.reasons, run.exit_code, run.ended) == ("running", (), 0, None)
    assert [(node.id, node.state) for node in run.nodes] == [(NodeId.EXAMPLE_GEN, "done")]


def test_run_node_retry_skips_completed_node(config):
    assert [run_pod(config, NodeId.EXAMPLE_GEN), run_pod(config, NodeId.EXAMPLE_GEN)] == [0, 0]
    assert count_executions(config) == 1


def test_run_node_repeats_refusal_reasons_on_retry(config, tmp_path, capsys):
    for image_path in sorted((tmp_path / "images").rglob("*.jpg"))[::3]:
        image_path.write_text("not an image")
    assert [run_pod(config, NodeId.EXAMPLE_GEN), run_pod(config, NodeId.IMAGE_INTAKE)] == [0, 3]
    reason, execution_count = load_run(config).reasons[0], count_executions(config)
    assert reason in capsys.readouterr().out

    assert run_pod(config, NodeId.IMAGE_INTAKE) == 3
    assert reason in capsys.readouterr().out
    assert count_executions(config) == execution_count

    metrics = pod.export_report(config, "kfp-run", tmp_path / "report.html")
    assert (metrics["photos/skipped"], metrics["pushed"]) == (20, 0)
    assert "The data was refused" in (tmp_path / "report.html").read_text()


def test_export_report_finishes_run_of_killed_pod(config, tmp_path):
    run_pod(config, NodeId.EXAMPLE_GEN)
    pod.export_report(config, "kfp-run", tmp_path / "report.html")
    assert load_run(config).state == "failed"
    assert "The pod of PhotoIntake was killed" in (tmp_path / "report.html").read_text()


def test_run_node_fails_when_directory_is_locked(config, capsys):
    with lock.lock_directory(OutputDirectory.from_path(config.kubeflow.root), "a prune"):
        assert run_pod(config, NodeId.EXAMPLE_GEN) == 1
    assert "in use by a prune" in capsys.readouterr().out
    assert count_executions(config) == 0


def test_export_report_rejects_unstarted_run(config, tmp_path):
    OutputDirectory.from_path(config.kubeflow.root).create()
    with pytest.raises(PixelrailError, match="never started"):
        pod.export_report(config, "kfp-run", tmp_path / "report.html")


def test_run_node_rejects_output_directory_that_holds_data(config, tmp_path, capsys):
    cluster = f"kubeflow={{mount: {tmp_path}, root: {config.data.path}, mysql: null}}"
    expected = sorted((tmp_path / "images").iterdir())
    assert run_pod(load_config(config.data.path, [cluster]), NodeId.EXAMPLE_GEN) == 2
    assert "contains dataset images" in capsys.readouterr().out
    assert sorted((tmp_path / "images").iterdir()) == expected


def test_run_task_rejects_unresolved_run_id(config, tmp_path, capsys):
    arguments = {"config": parameters.pack_config(config), "run_id": "{{$.pipeline_job_uuid}}"}
    with pytest.raises(SystemExit):
        pod.run_task("node", arguments | {"node_id": "ExampleGen", "push": True})
    assert "2.5.0 or later" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_run_node_retries_system_error_but_not_usage_error(config, tmp_path, monkeypatch):
    from pixelrail.components.ingestion import example_gen

    store_rows = MagicMock(side_effect=[ConnectionResetError(), None])
    monkeypatch.setattr(example_gen, "store_rows", store_rows)
    monkeypatch.setattr(pod, "time", clock := MagicMock())
    (tmp_path / "images").rename(tmp_path / "unmounted")
    with pytest.raises(PixelrailError):
        pod.run_node(config, "ExampleGen", "kfp-run", push=True, retries=3)
    assert clock.sleep.call_count == 0

    (tmp_path / "unmounted").rename(tmp_path / "images")
    pod.run_node(config, "ExampleGen", "kfp-run", push=True, retries=3)
    assert (clock.sleep.call_count, store_rows.call_count) == (1, 2)
    assert [node.state for node in load_run(config).nodes] == ["done"]


def test_run_task_verdict_writes_current_report(config, tmp_path):
    HistoryBuilder(config.kubeflow.root).add_run(name="kfp-run")
    page, metrics = SimpleNamespace(path=tmp_path / "page"), SimpleNamespace(metadata={})
    arguments = {"config": parameters.pack_config(config), "run_id": "kfp-run"}
    pod.run_task("verdict", arguments)  # a file that was compiled before Verdict had outputs
    pod.run_task("verdict", arguments | {"page": page, "metrics": metrics})
    assert "Version 1 passed the gate" in page.path.read_text()
    assert metrics.metadata["pushed"] == 1


def test_open_run_reads_password_from_secret_manager(tmp_path, monkeypatch):
    client = MagicMock()
    client.access_secret_version.return_value.payload.data = b"sesame\n"
    monkeypatch.setattr("google.cloud.secretmanager.SecretManagerServiceClient", lambda: client)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    mysql = "{secret: projects/demo/secrets/db}"
    config = load_config(
        "/a", [f"kubeflow={{mount: {tmp_path}, root: {tmp_path}, mysql: {mysql}}}"]
    )
    pod._open_run(config, "kfp-run")
    assert os.environ["PIXELRAIL_METADATA_PASSWORD"] == "sesame"
    name = "projects/demo/secrets/db/versions/latest"
    client.access_secret_version.assert_called_once_with(name=name)
