import numpy as np
import pytest
from PIL import Image

from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving.explanation.occlusion import WINDOW_COUNT, compute_heatmap
from pixelrail.serving.explanation.rendering import render_heatmap


def preprocess_image(rgb, spec):
    image = Image.fromarray(rgb)
    if not spec.crop:
        return np.asarray(image.resize((spec.resize,) * 2))
    width, height = (round(side * spec.resize / min(image.size)) for side in image.size)
    x, y = (width - spec.crop) // 2, (height - spec.crop) // 2
    return np.asarray(image.resize((width, height)))[y : y + spec.crop, x : x + spec.crop]


@pytest.mark.parametrize("geometry", [{"resize": 56}, {"resize": 71, "crop": 56}])
@pytest.mark.parametrize("seed", range(5))
def test_heatmap_peaks_where_the_score_comes_from(geometry, seed):
    spec, generator, inputs = PreprocessingSpec(**geometry), np.random.default_rng(seed), []
    size = generator.integers(100, 240, 2)
    y, x = (size / 2 + generator.uniform(-0.33, 0.33, 2) * size.min()).astype(int)
    rgb = np.zeros((*size, 3), np.uint8)
    rgb[y - 4 : y + 4, x - 4 : x + 4] = 255
    pixels = preprocess_image(rgb, spec)

    def score_images(images):
        inputs.extend(preprocess_image(image, spec) for image in images)
        return [0.1 + 0.8 * each.sum() / pixels.sum() for each in inputs]

    heatmap = compute_heatmap(pixels, tuple(size), spec, score_images)
    assert len(inputs) == WINDOW_COUNT + 1 and np.array_equal(inputs[0], pixels)
    peak = (np.array(np.unravel_index(heatmap.argmax(), heatmap.shape)) + 0.5) / len(heatmap)
    assert peak == pytest.approx([y, x] / size, abs=1 / 8)
    assert not (spec.crop and (heatmap[[0, -1]].any() or heatmap[:, [0, -1]].any()))


def test_render_heatmap_tints_the_peak_and_not_noise():
    image, heatmap = Image.new("RGB", (80, 40), "white"), np.zeros((4, 4), np.float32)
    heatmap[0, 3] = 2
    overlay = render_heatmap(image, heatmap)
    assert overlay.getpixel((75, 2))[1] < 128 and overlay.getpixel((5, 35)) == (255, 255, 255)
    assert render_heatmap(image, heatmap / 100) == image
