import json
import shutil

import numpy as np
import pytest


def test_run_prints_json_for_classifier(classification_run):
    result = classification_run.result
    assert (result["pushed"], result["version"], result["reasons"]) == (True, 1, [])
    assert result["classes"] == ["dent", "good", "rust", "scratch"]
    assert sum(result["counts"].values()) == 160
    assert result["parity_max_diff"] == 0
    assert {"ExampleGen", "Transform", "Trainer", "Pusher"} <= set(result["seconds"])
    assert json.loads((classification_run.out / "pixelrail.json").read_text()) == {"format": 1}


def test_run_prints_json_for_segmenter(segmentation_run):
    metrics = segmentation_run.result["metrics"]
    assert metrics["mean_iou"] == pytest.approx(np.mean(list(metrics["iou"].values())))
    assert metrics["accuracy"] > 0.9 and metrics["mean_iou"] > 0.4


def test_run_refuses_single_class_without_framework_logs(cli, classification_run, tmp_path):
    shutil.copytree(classification_run.data / "rust", tmp_path / "data/rust")
    arguments = ("--out", tmp_path / "out", *classification_run.settings)
    process = cli("run", tmp_path / "data", *arguments, check=False)
    assert process.returncode == 3
    assert "The data was refused. Nothing is served." in process.stdout
    assert all(line.startswith("✓") for line in process.stderr.splitlines())


@pytest.mark.parametrize(
    ("setting", "message"),
    [("train.epoch=3", "did you mean `train.epochs`"), ("model.backbone=resnet5", "resnet50")],
)
def test_run_exits_2_with_suggestion_for_invalid_setting(
    cli, classification_run, tmp_path, setting, message
):
    process = cli("run", classification_run.data, "--out", tmp_path, "--set", setting, check=False)
    assert process.returncode == 2 and message in process.stderr
