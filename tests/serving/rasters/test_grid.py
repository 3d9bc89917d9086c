import numpy as np

from pixelrail.data.rasters.windows import Window
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving.rasters.grid import list_windows


def test_list_windows_gives_each_core_all_of_its_tiles():
    generator = np.random.default_rng(0)
    for _ in range(300):
        tile, length, max_length = generator.integers([4, 1, 1], [40, 600, 300]).tolist()
        overlap = int(generator.integers(tile // 2 + 1))
        extent, stride = Window(0, 0, 1, length), tile - overlap
        spec = PreprocessingSpec(tile=tile, overlap=overlap)
        windows = list_windows(extent, extent, (1, max_length), spec)
        assert [x for core in windows.values() for x in range(core.left, core.right)] == [
            *range(length)
        ]
        for window, core in windows.items():
            starts = range(0, max(length - overlap, 1), stride)
            needed = [start for start in starts if core.left - tile < start < core.right]
            assert (window.left, window.right) == (needed[0], min(needed[-1] + tile, length))
            assert window.size[1] <= max(max_length, 2 * stride + tile)
