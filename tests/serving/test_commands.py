"""The `predict`, `evaluate`, `drift` and `serve` commands. `verify` is in test_verification.py."""

import base64
import csv
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from pillow_reference import encode_pixels

from pixelrail.data.demo.generator import draw_demo


def parse_json_lines(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_predict_writes_json_and_csv_with_error_rows(
    cli, classification_run, images, saved_model_predict, tolerance, tmp_path
):
    (tmp_path / "in").mkdir()
    shutil.copy(images[0], tmp_path / "in/a.jpg")
    (tmp_path / "=b.jpg").write_text("not an image")
    process = cli(
        "predict", classification_run.out, "in", "=b.jpg", "--csv", "t.csv", "--json", cwd=tmp_path
    )
    valid, invalid = parse_json_lines(process)
    expected = saved_model_predict(images[0].read_bytes())
    assert valid["path"] == "in/a.jpg" and valid["labels"][0] == expected["labels"][0].decode()
    assert valid["scores"] == pytest.approx(expected["scores"], abs=tolerance)
    assert isinstance(valid["unsure"], bool) and set(invalid) == {"path", "error"}
    first, second = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert (first["label"], float(first["score"])) == (valid["labels"][0], valid["scores"][0])
    assert (second["path"], second["error"]) == ("'=b.jpg", invalid["error"])


@pytest.mark.slow
def test_predict_prints_percentages_and_exits_3_without_valid_images(
    cli, classification_run, images, tmp_path
):
    process = cli("predict", classification_run.out, images[0])
    assert (
        process.stdout.count("%") == min(5, len(classification_run.result["classes"]))
        and not process.stderr
    )
    assert (
        cli("predict", classification_run.out, tmp_path / "absent.jpg", check=False).returncode == 3
    )


@pytest.mark.slow
def test_predict_writes_masks_and_overlays_without_overwriting_inputs(
    cli, segmentation_run, mask_images, tmp_path
):
    image = Image.open(mask_images[0]).crop((0, 0, 90, 120))
    for name in ("a.jpg", "a.png"):
        image.save(tmp_path / name)
    before = (tmp_path / "a.png").read_bytes()
    command = ("predict", segmentation_run.out, ".", "--masks", ".", "--overlays", ".", "--json")
    first, second = (parse_json_lines(cli(*command, cwd=tmp_path)) for _ in range(2))
    files = [line[kind] for line in first for kind in ("mask", "overlay")]
    assert files == [line[kind] for line in second for kind in ("mask", "overlay")]
    assert len(set(files)) == 4 and (tmp_path / "a.png").read_bytes() == before
    assert {Image.open(tmp_path / file).size for file in files} == {(90, 120)}


def test_commands_exit_2_on_invalid_usage(cli, classification_run, images, tmp_path):
    image_path = shutil.copy(images[0], tmp_path / "a.jpg")
    (tmp_path / "empty").mkdir()
    empty_token_environment = os.environ | {"PIXELRAIL_TOKEN": ""}
    for arguments, expected_message in [
        (["predict", classification_run.out, image_path, "--masks", tmp_path], "predicts no masks"),
        (["predict", classification_run.out, "--csv", image_path, image_path], "did not write it"),
        (["predict", classification_run.out, tmp_path / "empty"], "no images"),
        (["serve", tmp_path], "not an output directory"),
        (["serve", classification_run.out], "PIXELRAIL_TOKEN"),
    ]:
        process = cli(*arguments, check=False, env=empty_token_environment)
        assert process.returncode == 2 and expected_message in process.stderr
    assert image_path.read_bytes() == images[0].read_bytes()


@pytest.mark.parametrize("is_remote", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_evaluate_computes_classification_accuracy(
    is_remote, cli, classification_run, gateway, images, tmp_path
):
    predictions = [gateway.predict(path.read_bytes()).json()["labels"][0] for path in images[:10]]
    wrong_label = next(
        name for name in classification_run.result["classes"] if name != predictions[7]
    )
    labels = [predictions[0].upper(), *predictions[1:7], wrong_label, "unknown class", ""]
    rows = [f"{path},{label}" for path, label in zip(images, labels, strict=False)]
    (tmp_path / "m.csv").write_text("\n".join(["path,label", *rows, "absent.jpg,x"]))
    options = ["--json", *["--url", gateway.url] * is_remote]
    process = cli(
        "evaluate", classification_run.out, tmp_path / "m.csv", *options, env=gateway.environment
    )
    (report,) = parse_json_lines(process)
    assert report["metrics"]["accuracy"] == pytest.approx(7 / 9) and len(report["skipped"]) == 2
    assert "trained on" in report["notes"][0] and "unknown class" in report["notes"][1]


def test_evaluate_computes_pixel_accuracy(
    cli, segmentation_run, classification_run, mask_gateway, mask_images, tmp_path
):
    is_correct = []
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    for path in mask_images[:4]:
        shutil.copy(path, tmp_path / "images")
        mask_path = shutil.copy(
            segmentation_run.data / f"masks/{path.stem}.png", tmp_path / "masks"
        )
        prediction = base64.b64decode(mask_gateway.predict(path.read_bytes()).json()["mask"])
        is_correct.append(
            np.equal(Image.open(mask_path), Image.open(io.BytesIO(prediction))).ravel()
        )
    process = cli("evaluate", segmentation_run.out, tmp_path, "--url", mask_gateway.url)
    accuracy = float(re.search(r"(?i)pixel accuracy (\d\.\d+)", process.stdout)[1])
    assert accuracy == pytest.approx(np.concatenate(is_correct).mean(), abs=0.003)
    assert "has no labels" in cli("evaluate", classification_run.out, tmp_path, check=False).stderr


def test_drift_exits_3_without_traffic(cli, classification_run, copy_output):
    process = cli("drift", copy_output(classification_run), "--json", check=False)
    (report,) = parse_json_lines(process)
    assert process.returncode == 3 and not report["drifted"] and "Too few" in report["reasons"][0]


def test_drift_detects_dark_traffic(cli, gateway, images, wait_until):
    def count_saved():
        files = (gateway.out / "traffic").glob("*.npz")
        return sum(len(np.load(file)["time"]) for file in files)

    def count_predicted():
        outcomes = (f'pixelrail_photos_total{{outcome="{name}"}}' for name in ("sure", "unsure"))
        return int(sum(map(gateway.read_metric, outcomes)))

    for path in images[: max(30, count_predicted())]:  # other tests share the server
        gateway.predict(encode_pixels(np.asarray(Image.open(path)) // 4))
    wait_until(lambda: count_saved() == count_predicted())
    (report,) = parse_json_lines(cli("drift", gateway.out, "--json"))
    assert report["drifted"] and any("Brightness fell" in reason for reason in report["reasons"])


@pytest.mark.slow
def test_drift_passes_same_distribution_and_detects_noise(cli, classification_run, tmp_path):
    draw_demo(tmp_path / "fresh", "classify", 40, seed=9, side=160)
    assert "No drift" in cli("drift", classification_run.out, tmp_path / "fresh").stdout
    for seed in range(25):
        pixels = np.random.default_rng(seed).integers(0, 255, (160, 160, 3))
        (tmp_path / f"{seed}.png").write_bytes(encode_pixels(pixels))
    assert "Features" in cli("drift", classification_run.out, *tmp_path.glob("*.png")).stdout
