import itertools

import numpy as np
from PIL import Image
from pillow_reference import compute_mean_difference, decode_with_pillow

from pixelrail.data.demo.generator import draw_demo


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.glob("*/*")}


def test_draw_demo_writes_varied_images_in_class_directories(tmp_path):
    draw_demo(tmp_path, "classify", 40, side=64)
    counts = {directory.name: len(list(directory.iterdir())) for directory in tmp_path.iterdir()}
    assert counts == {"good": 10, "scratch": 10, "dent": 10, "rust": 10}
    assert len({Image.open(path).getexif()[0x0112] for path in tmp_path.glob("*/*")}) > 2
    images = [decode_with_pillow(content) for content in read_files(tmp_path).values()]
    assert {min(image.size) for image in images} == {64}
    assert len({image.size for image in images}) > 2
    thumbnails = [np.asarray(image.resize((32, 32))) for image in images]
    assert (
        min(itertools.starmap(compute_mean_difference, itertools.combinations(thumbnails, 2))) > 5
    )


def test_draw_demo_depends_only_on_seed_and_index(tmp_path):
    for name, count, seed in [("small", 4, 0), ("large", 8, 0), ("other", 8, 1)]:
        draw_demo(tmp_path / name, "classify", count, seed, side=64)
    small, large, other = (read_files(tmp_path / name) for name in ("small", "large", "other"))
    assert small.items() < large.items()
    assert not set(large.values()) & set(other.values())


def test_draw_demo_aligns_masks_with_oriented_images(tmp_path):
    draw_demo(tmp_path, "segment", 24, side=96)
    mask_values = set()
    for path in (tmp_path / "images").iterdir():
        red, _, blue = np.moveaxis(np.asarray(decode_with_pillow(path.read_bytes()), int), -1, 0)
        mask = np.asarray(Image.open(tmp_path / "masks" / f"{path.stem}.png"))
        mask_values.update(np.unique(mask).tolist())
        is_rust = red > 1.5 * blue
        assert is_rust[mask == 0].mean() < 0.02
        assert not (mask == 2).any() or is_rust[mask == 2].mean() > 0.8
    assert mask_values == {0, 1, 2}
