import base64
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from pixelrail.schema.errors import InvalidImageError, UsageError
from pixelrail.serving import Model


@pytest.fixture(scope="module")
def explanation(model, images):
    return model.explain(images[0])


def test_heatmap_is_faithful(model, images, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    from benchmarks.comparisons.explanations import compute_score_drops

    defective = [path for path in images if path.parent.name != "good"][:4]
    hottest, shifted = compute_score_drops(model, defective).mean(0)
    assert hottest > shifted + 0.1


@pytest.mark.slow
def test_explain_takes_pixels_and_another_label(model, images, explanation):
    first, *_, last = explanation.prediction.labels
    other = model.explain(np.asarray(ImageOps.exif_transpose(Image.open(images[0]))), label=last)
    assert (explanation.label, other.label, other.prediction.labels[0]) == (first, last, first)
    assert not np.allclose(other.heatmap, explanation.heatmap, atol=0.05)


def test_explain_rejects_unknown_label_and_invalid_image(model, images):
    with pytest.raises(UsageError, match="no class `cat`"):
        model.explain(images[0], label="cat")
    with pytest.raises(InvalidImageError):
        model.explain(b"text")


def test_neighbors_are_training_images_and_include_the_query(
    model, explanation, classification_run
):
    nearest = explanation.neighbors[0]
    itself, *others = model.explain(classification_run.data / nearest.name).neighbors
    assert (itself.name, itself.label) == (nearest.name, nearest.name.partition("/")[0])
    assert itself.similarity > 0.95 and len(others) == 4
    known = (classification_run.out / model.card.artifact / "photos.jsonl").read_text()
    splits = {row["name"]: row["split"] for row in map(json.loads, known.splitlines())}
    assert {splits[each.name] for each in (*others, *explanation.neighbors)} == {"train"}
    assert explanation.render_image().height > explanation.overlay.height


def test_explain_gives_a_segmenter_its_overlay(segmentation_run, mask_images, copy_output):
    model = Model(copy_output(segmentation_run))
    explanation = model.explain(mask_images[0])
    assert explanation.overlay.size == ImageOps.exif_transpose(Image.open(mask_images[0])).size
    assert (explanation.label, explanation.heatmap, explanation.neighbors) == (None, None, ())
    with pytest.raises(UsageError, match="Omit the label"):
        model.explain(mask_images[0], label=model.card.classes[0])


@pytest.mark.slow
def test_explain_command_replaces_only_its_own_png(cli, exported_model, images, tmp_path):
    image, png = shutil.copy(images[0], tmp_path / "a.png"), tmp_path / "why.png"
    assert "No nearest images" in cli("explain", exported_model, image, "--png", png).stdout
    assert Image.open(png).size == ImageOps.exif_transpose(Image.open(image)).size
    summary = json.loads(cli("explain", exported_model, images[1], "--png", png, "--json").stdout)
    assert summary["label"] == summary["prediction"]["labels"][0]
    assert np.shape(summary["heatmap"]) == (30, 30)
    rejected = cli("explain", exported_model, image, "--png", image, check=False)
    assert "did not write it" in rejected.stderr and image.read_bytes() == images[0].read_bytes()


def test_gateway_explains_one_image_at_a_time_and_keeps_predicting(gateway, images, explanation):
    content, image_count = images[0].read_bytes(), gateway.read_metric("pixelrail_photos_total")
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(gateway.http.post, "/v1/explain", content=content) for _ in range(3)]
        assert gateway.predict(content).status_code == 200
    responses = {future.result().status_code: future.result() for future in futures}
    assert set(responses) == {200, 503}
    body = responses[200].json()
    assert set(body) == {"label", "heatmap", "overlay", "version"}
    np.testing.assert_allclose(body["heatmap"], explanation.heatmap, atol=0.1)
    assert (
        Image.open(io.BytesIO(base64.b64decode(body["overlay"]))).size == explanation.overlay.size
    )
    assert gateway.read_metric("pixelrail_photos_total") == image_count + 1
    assert gateway.http.post("/v1/explain", content=b"text").status_code == 415
    wrong_token = {"Authorization": "Bearer wrong"}
    assert gateway.http.post("/v1/explain", content=content, headers=wrong_token).status_code == 401
