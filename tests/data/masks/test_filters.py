import numpy as np
import pytest
from scipy import ndimage

from pixelrail.data.masks.filters import find_connected_pixels, reduce_window


@pytest.mark.parametrize("seed", range(20))
def test_filters_match_scipy(seed):
    generator = np.random.default_rng(seed)
    levels = generator.integers(0, 256, generator.integers(1, 30, 2), np.uint8)
    for window in (3, 5):
        expected = ndimage.maximum_filter(levels, window)
        assert np.array_equal(reduce_window(np.maximum, levels, window), expected)
    seeds, region = levels > 240, levels > 130
    expected = ndimage.binary_propagation(seeds, np.ones((3, 3)), region)
    assert np.array_equal(find_connected_pixels(seeds, region), expected)
