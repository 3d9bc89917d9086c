from types import SimpleNamespace

import numpy as np
import pytest
from image_datasets import encode_image
from PIL import Image

from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.records.preprocessing import PreprocessingSpec

PREDICTIONS = get_task("anomaly").predictions
HEATMAP = np.pad([[0.99]], ((0, 3), (3, 0)), constant_values=0.02)  # the top right is anomalous
OUTPUTS = {"score": 0.8, "threshold": 0.5, "anomalous": True, "heatmap": HEATMAP}


@pytest.mark.parametrize(("threshold", "expected"), [(0.8, {"anomalous": 0.8}), (0.81, {})])
def test_apply_threshold_decides_again(threshold, expected):
    outputs = PREDICTIONS.apply_threshold(OUTPUTS, (), threshold)
    assert outputs["threshold"] == threshold
    assert PREDICTIONS.get_present_labels(outputs, ()) == expected


def test_compute_distance_detects_changed_heatmap_and_threshold():
    for change, expected in (({"heatmap": HEATMAP.T}, 0.97 / 8), ({"threshold": 0.7}, 0.2)):
        assert PREDICTIONS.compute_distance(OUTPUTS, OUTPUTS | change) == pytest.approx(expected)
    assert PREDICTIONS.compute_distance(OUTPUTS, OUTPUTS | {"score": np.nan}) == 1


def test_render_overlay_tints_only_anomalous_region():
    content = encode_image(Image.new("RGB", (160, 80), (90, 90, 90)), "PNG")
    card = SimpleNamespace(preprocessing=PreprocessingSpec())
    overlay = np.asarray(PREDICTIONS.render_overlay(content, OUTPUTS, card))
    assert overlay.shape == (80, 160, 3)
    assert overlay[10, 140, 0] > 150 > overlay[10, 140, 1]
    assert (overlay[40:] == 90).all() and (overlay[:, :80] == 90).all()
