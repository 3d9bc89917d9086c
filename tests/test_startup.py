"""A command that processes no image must not import a framework."""

import os
import subprocess
import sys

import pytest
from history_builder import HistoryBuilder, make_jpeg
from huggingface_hub import constants

from pixelrail.modules.backbones.weights import PRESET_REVISIONS
from pixelrail.pipeline.metadata.run_artifacts import RunArtifacts
from pixelrail.pipeline.runners.local import compute_run_fingerprint
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.records.evaluation import GateSummary

FRAMEWORKS = {"tensorflow", "keras", "tfx", "apache_beam", "kfp", "ml_metadata", "fastapi"}
# The command silences standard error, so the modules are listed in a file.
IMPORT_LOGGING_SCRIPT = """
import atexit, pathlib, sys
atexit.register(lambda: pathlib.Path("modules.txt").write_text(" ".join(sys.modules)))
from pixelrail.cli.main import main
main()
"""


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_text"),
    [
        (["--help"], 0, "predict"),  # this imports every command
        (["kubeflow", "compile", "--help"], 0, "--image"),
        (["run", "typo.yaml"], 2, "train.epochs"),
        (["check", "typo.yaml"], 2, "train.epochs"),
        (["run", ".", "--set", "train.epochs=many"], 2, "train.epochs"),
    ],
)
def test_cli_imports_no_framework_for_help_or_config_error(
    arguments, exit_code, expected_text, tmp_path
):
    (tmp_path / "typo.yaml").write_text("data: {path: .}\ntrain: {epocs: 3}")
    command = [sys.executable, "-c", IMPORT_LOGGING_SCRIPT, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == exit_code and expected_text in process.stdout + process.stderr
    assert not FRAMEWORKS & set((tmp_path / "modules.txt").read_text().split())


def test_run_without_changes_imports_no_heavy_module(tmp_path, monkeypatch):
    for color in ("red", "blue"):
        (tmp_path / "data" / color).mkdir(parents=True)
        (tmp_path / "data" / color / f"{color}.jpg").write_bytes(make_jpeg(color))
    snapshot = tmp_path / "models--timm--resnet18.a1_in1k/snapshots" / PRESET_REVISIONS["resnet18"]
    snapshot.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (snapshot / name).write_text("{}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    data, override = tmp_path / "data", "model.backbone=resnet18"
    builder = HistoryBuilder(tmp_path / "out")
    verdict = RunArtifacts(builder.output_directory, builder.add_run()).read_verdict()
    fingerprint = compute_run_fingerprint(load_config(data, [override]))
    model_id = builder.output_directory.read_card(1).model_id
    results = {"task": "classify", "decision": GateSummary.from_verdict(verdict)}
    builder.save_run("previous", "unchanged", fingerprint=fingerprint, model_id=model_id, **results)

    command = [sys.executable, "-c", IMPORT_LOGGING_SCRIPT, "run", data, "--out", "out"]
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([*command, "--set", override], cwd=tmp_path, env=environment)
    assert b"Nothing changed" in output and b"accuracy" in output
    modules = set((tmp_path / "modules.txt").read_text().split())
    unused = {"huggingface_hub.file_download", "numpy", "PIL", "jinja2", "onnxruntime"}
    assert modules & (FRAMEWORKS | unused) == {"ml_metadata"}
