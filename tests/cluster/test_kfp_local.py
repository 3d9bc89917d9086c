"""Run the compiled pipeline with KFP's local runner: one process per task, with a real MySQL."""

import json
import os
import re
from pathlib import Path

import pytest
from kfp import components, dsl, local

from pixelrail.kubeflow import parameters, tasks
from pixelrail.pipeline.topology import get_upstream_nodes
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.output_directory import METADATA_PASSWORD_VARIABLE, METADATA_URL_VARIABLE

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore:You may be attemping")]


def find_files_containing(directory, text):
    files = filter(Path.is_file, directory.rglob("*"))
    return [file for file in files if text.encode() in file.read_bytes()]


def test_compiled_pipeline_pushes_first_model_and_refuses_worse_model(
    cli,
    images,
    small_run_settings,
    mysql_port,
    mysql_home,
    mysql_password,
    tmp_path,
    monkeypatch,
    capsys,
):
    output_path, file = tmp_path / "out", tmp_path / "pipeline.yaml"
    cluster = {"mount": str(tmp_path), "root": str(output_path)}
    cluster["mysql"] = {"host": "127.0.0.1", "port": mysql_port}
    setting = f"kubeflow={json.dumps(cluster)}"
    monkeypatch.setenv(METADATA_PASSWORD_VARIABLE, mysql_password)  # as the Secret would
    options = ["--image", "i", "-o", file, *small_run_settings, "--set", setting]
    cli("kubeflow", "compile", "/nowhere", *options)
    pipeline = components.load_component_from_file(file)
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(tmp_path / "kfp"))

    def list_runs():
        variables = {METADATA_URL_VARIABLE: f"mysql://pixelrail@127.0.0.1:{mysql_port}/pixelrail"}
        return json.loads(cli("runs", output_path, "--json", env=os.environ | variables).stdout)

    pipeline(data_path=str(images))
    (first,) = list_runs()
    assert (first["state"], first["version"]) == ("pushed", 1)
    (page,) = (tmp_path / "kfp").glob("*/report/page")
    assert "Version 1 passed the gate" in page.read_text()
    metrics = json.loads(page.with_name("executor_output.json").read_text())["artifacts"]["metrics"]
    assert metrics["artifacts"][0]["metadata"]["accuracy"] == first["metrics"]["accuracy"]

    with pytest.raises(RuntimeError, match="verdict"):
        pipeline(data_path=str(images), learning_rate="1000", epochs="1")
    _, second = list_runs()
    assert (second["state"], second["version"]) == ("refused", 1)
    assert [version.name for version in (output_path / "serving").iterdir()] == ["1"]

    # A cluster runs the exit task after a failure. The local runner does not, so call it here.
    report = dsl.component(tasks.run_report_task, base_image="python", install_kfp_package=False)
    packed = parameters.pack_config(load_config("/nowhere", [setting]))
    outputs = report(run_id=second["run"], config=packed).outputs
    assert "The model was refused" in Path(outputs["page"].path).read_text()
    assert outputs["metrics"].metadata["accuracy"] < first["metrics"]["accuracy"]

    log = capsys.readouterr().out
    assert second["reasons"][0] in log
    nodes = list(get_upstream_nodes(has_tuner=False))
    cached_nodes = [node for node in nodes if re.search(f"{node} +cached", log)]
    assert set(cached_nodes) >= set(nodes[: nodes.index("Trainer")]) - {"ChampionCheck"}
    assert "Trainer" not in cached_nodes

    assert not (output_path / "metadata.sqlite").exists()
    assert find_files_containing(mysql_home / "data", second["run"])
    assert not find_files_containing(mysql_home / "data", mysql_password)
    assert not find_files_containing(tmp_path, mysql_password)
    assert mysql_password not in log
