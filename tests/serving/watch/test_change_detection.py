import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter

from pixelrail.serving.watch.change_detection import compute_thumbnail, has_changed

GRAY = np.full((361, 643, 3), 110, np.uint8)


def is_changed(first, second, pixel_format="yuv420p"):
    frames = (av.VideoFrame.from_ndarray(a).reformat(format=pixel_format) for a in (first, second))
    return has_changed(*(compute_thumbnail(frame, VideoReformatter()) for frame in frames))


def test_has_changed_ignores_sensor_noise():
    noisy = GRAY + np.random.default_rng(0).normal(0, 4, (2, *GRAY.shape))
    assert not is_changed(*noisy.round().astype(np.uint8))


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le", "rgb24"])
@pytest.mark.parametrize("color", [(170, 170, 170), (230, 50, 110)], ids=["luma", "chroma"])
@pytest.mark.parametrize("corner", [(102, 202), (357, 639)])
def test_has_changed_detects_object_of_four_by_four_pixels(pixel_format, color, corner):
    changed = GRAY.copy()
    changed[corner[0] : corner[0] + 4, corner[1] : corner[1] + 4] = color
    assert is_changed(GRAY, changed, pixel_format)


def test_has_changed_detects_faint_global_change_and_new_size():
    assert is_changed(GRAY, GRAY + 4) and is_changed(GRAY, GRAY[:100].copy())
