"""Prediction by windows equals that on the whole image, with a trained model's own graph."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from raster_files import create_geo_tags, create_scene, write_tiff

from pixelrail.schema.records.model_card import CARD_FILE

RGB, MASK = create_scene(500, 610, seed=1)
SETTINGS = ["data.block_size=96", "model.backbone=resnet18", "train.epochs=6"]


@pytest.fixture(scope="module")
def segmenter(cli, tmp_path_factory):
    """Trained on the blocks of one GeoTIFF."""
    if reused := os.environ.get("PIXELRAIL_TEST_RUNS"):
        root = Path(reused) / "blocks"
    else:
        root = tmp_path_factory.mktemp("blocks")
    if not (root / "out/serving/1").exists():
        rgb, mask = create_scene(760, 760)
        write_tiff(root / "data/images/ortho.tif", rgb, create_geo_tags(), tile=(256, 256))
        write_tiff(root / "data/masks/ortho.tif", mask)
        cli("run", root / "data", "--out", root / "out", *(f"--set={each}" for each in SETTINGS))
    return root / "out"


def copy_with_limit(out, directory, megapixels):
    """Return a version for which an image over `megapixels` is large."""
    version = shutil.copytree(out / "serving/1", directory / "model")
    (path,) = version.rglob(CARD_FILE)
    card = json.loads(path.read_text())
    card["limits"]["decoded_megapixels"] = card["recipe"]["decoded_megapixels"] = megapixels
    path.write_text(json.dumps(card))
    return version


@pytest.mark.slow
def test_predict_gives_same_mask_by_windows(cli, segmenter, tmp_path):
    path = write_tiff(tmp_path / "ortho.tif", RGB, create_geo_tags(), compression="lzw")
    whole = json.loads(cli("predict", segmenter, path, "--masks", tmp_path / "a", "--json").stdout)
    expected = np.asarray(Image.open(whole["mask"], formats=["PNG"]))
    assert (expected == MASK).mean() > 0.8
    options = "--masks", tmp_path / "b", "--overlays", tmp_path / "b", "--json"
    model = copy_with_limit(segmenter, tmp_path, 0.1)
    large, rerun = (json.loads(cli("predict", model, path, *options).stdout) for _ in range(2))
    assert large == rerun
    assert large["shares"]["foreground"] == pytest.approx(expected.mean(), abs=1e-6)
    assert Image.open(large["overlay"]).size == (610, 500)
    for mask_path in (whole["geotiff"], large["mask"]):
        with tifffile.TiffFile(mask_path) as file, tifffile.TiffFile(path) as original:
            np.testing.assert_array_equal(file.asarray(), expected)
            assert file.geotiff_metadata == original.geotiff_metadata


@pytest.mark.slow
def test_evaluate_scores_large_image_by_blocks(cli, segmenter, tmp_path):
    write_tiff(tmp_path / "data/images/ortho.tif", RGB)
    write_tiff(tmp_path / "data/masks/ortho.tif", MASK)
    model = copy_with_limit(segmenter, tmp_path, 0.2)
    result = json.loads(cli("evaluate", model, tmp_path / "data", "--json").stdout)
    assert sum(result["scores"]["support"].values()) == MASK.size


def test_predict_rejects_large_image_without_tiles(cli, segmentation_run, tmp_path):
    path, model = write_tiff(tmp_path / "ortho.tif", RGB), segmentation_run.out
    result = cli("predict", copy_with_limit(model, tmp_path, 0.2), path, check=False)
    assert result.returncode == 3
    assert "preprocess.tile" in result.stdout
