import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
from image_datasets import AUGMENTATIONS, draw_scene, encode_image
from PIL import Image, ImageDraw, ImageEnhance

from pixelrail.data.duplicates import search
from pixelrail.data.duplicates.ann_index import ThumbnailIndex
from pixelrail.data.duplicates.disjoint_sets import DisjointSets
from pixelrail.data.duplicates.thumbnails import Thumbnail
from pixelrail.data.images.quality import measure_quality
from pixelrail.data.images.validation import validate_image
from pixelrail.runtime.hashing import compute_digest
from pixelrail.runtime.index_ordering import group_indices
from pixelrail.schema.config.sections import Limits

SIZE = (400, 300)
EDITS = AUGMENTATIONS | {
    "halved": lambda image: image.reduce(2),
    "squashed": lambda image: image.resize((224, 224)),
    "recompressed": lambda image: image,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    "cropped": lambda image: crop_image(image, 0.05, 0.05, 0.95, 0.95),
    "cropped on two sides": lambda image: crop_image(image, 0.06, 0, 1, 0.96),
    "combined": lambda image: ImageEnhance.Brightness(
        crop_image(image, 0.03, 0.04, 0.98, 0.99).resize((285, 214))
    ).enhance(1.1),
}


def crop_image(image, *fractions):
    return image.crop([round(f * size) for f, size in zip(fractions, image.size * 2, strict=True)])


Match = namedtuple("Match", "first second is_copy")


def create_thumbnail(image, quality=90):
    validated = validate_image(encode_image(image, quality=quality), Limits())
    metrics = measure_quality(validated)
    return Thumbnail(metrics.thumbnail, metrics.gray_thumbnail, min(image.size))


def find_matches(thumbnails, cache=None):
    digests = [compute_digest(thumbnail.jpeg) for thumbnail in thumbnails]
    pairs, is_copy = search.find_matches(thumbnails, digests, cache=cache)
    return [Match(*pair, flag) for pair, flag in zip(pairs.tolist(), is_copy, strict=True)]


def list_sets(size, pairs):
    return list(group_indices(range(size), DisjointSets(size, pairs).find_root))


def find_copy_sets(thumbnails, cache=None):
    pairs = (match[:2] for match in find_matches(thumbnails, cache=cache) if match.is_copy)
    return list_sets(len(thumbnails), pairs)


def draw_fixed_camera_image(seed, size=SIZE):
    """One scene, with new sensor noise and a scratch of its own."""
    random = np.random.default_rng(seed)
    image = draw_scene(0, size)
    start = random.uniform(0.1, 0.8, 2) * size
    end = start + random.uniform(0.08, 0.12, 2) * size
    ImageDraw.Draw(image).line((*start, *end), fill="white", width=2)
    noise = random.integers(-3, 4, (*size[::-1], 1))
    return Image.fromarray(np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def scenes():
    return [create_thumbnail(draw_scene(seed, SIZE)) for seed in range(140)]


@pytest.mark.parametrize("edit", EDITS)
def test_find_matches_links_edited_image_to_its_original_only(scenes, edit):
    edited = [create_thumbnail(EDITS[edit](draw_scene(seed, SIZE)), 50) for seed in range(8)]
    assert find_copy_sets(scenes + edited) == [[seed, 140 + seed] for seed in range(8)]


def test_find_matches_connects_more_copies_than_neighbors():
    images = [draw_scene(0, SIZE), draw_scene(0, SIZE).rotate(90, expand=True).resize((150, 200))]
    copies = [create_thumbnail(image, quality) for image in images for quality in range(70, 90)]
    assert find_copy_sets(copies) == [list(range(40))]


def test_find_matches_separates_objects_on_white_background():
    def draw_object(shape, color, left, top):
        image = Image.new("RGB", SIZE, "white")
        getattr(ImageDraw.Draw(image), shape)((left, top, left + 50, top + 45), fill=color)
        return create_thumbnail(image)

    objects = [
        draw_object(shape, color, left, top)
        for shape in ("ellipse", "rectangle")
        for color in [(200, 30, 30), (30, 120, 30), (60, 60, 250)]  # equal luminance
        for left in (150, 175)
        for top in (110, 130)
    ]
    assert find_copy_sets(objects) == []


def test_find_matches_separates_faint_objects_under_one_lamp():
    lighting = np.add.outer(np.linspace(120, 170, SIZE[1]), np.linspace(0, 60, SIZE[0]))
    sheets = [lighting.copy(), lighting.copy()]
    sheets[0][60:240, 170:230] += 5
    sheets[1][100:200, 20:140] += 5
    images = [Image.fromarray(sheet.astype(np.uint8)) for sheet in sheets]
    assert find_copy_sets(list(map(create_thumbnail, images))) == []


def test_find_matches_separates_fixed_camera_images_by_one_scratch():
    thumbnails = [create_thumbnail(draw_fixed_camera_image(seed)) for seed in range(24)]
    assert find_matches(thumbnails)
    assert find_copy_sets(thumbnails) == []


def test_find_matches_ignores_flat_and_noisy_images():
    noise = np.random.default_rng(0).integers(100, 130, (10, 64, 64, 3), dtype=np.uint8)
    flat = [Image.new("RGB", size, "gray") for size in ((64, 64), (1, 1), (3000, 20))]
    images = (*map(Image.fromarray, noise), *flat)
    assert find_matches(list(map(create_thumbnail, images))) == []


def test_find_matches_finds_mirrored_fixed_camera_copies_in_linear_comparisons():
    images = [draw_fixed_camera_image(seed, (160, 128)) for seed in range(200)]
    copies = [create_thumbnail(EDITS["mirrored"](image), 70) for image in images[:10]]
    matches = find_matches([*map(create_thumbnail, images), *copies])
    copy_pairs = {frozenset(match[:2]) for match in matches if match.is_copy}
    assert all({index, 200 + index} in copy_pairs for index in range(10))
    assert len(matches) <= 4 * 210


@pytest.mark.parametrize("amplitude", [100, 3, 0], ids=["varied", "similar", "identical"])
def test_thumbnail_index_grows_linearly(amplitude):
    def measure_cost(count):
        random = np.random.default_rng(0)
        grays = random.integers(0, 150, (32, 32), np.uint8)
        grays = grays + random.integers(0, amplitude + 1, (count, 32, 32), np.uint8)
        grays = list(map(bytes, grays))
        tracemalloc.start()
        comparisons = sum(len(leaf) ** 2 for tree in ThumbnailIndex(grays).trees for leaf in tree)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([comparisons, peak_bytes])

    assert (measure_cost(10_000) <= 10 * measure_cost(1_250)).all()


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_find_matches_links_edited_real_images(shared_data, edit):
    images = [Image.open(file) for file in sorted((shared_data / "trash").rglob("*.jpg"))[4::16]]
    edited = [create_thumbnail(EDITS[edit](image), 60) for image in images[::4]]
    matches = find_matches([*map(create_thumbnail, images), *edited])
    matched_sets = list_sets(len(images) + 40, (match[:2] for match in matches))
    pairs = [{4 * index, len(images) + index} for index in range(40)]
    assert sum(any(pair <= set(each) for each in matched_sets) for pair in pairs) >= 37


def test_find_matches_aligns_each_pair_once(monkeypatch):
    class DictCache(dict):
        put = dict.__setitem__

    def record_pairs(neighbors, grays):
        aligned.extend(neighbors)
        return align(neighbors, grays)

    cache, aligned, align = DictCache(unrelated=b""), [], search._align_coarsely
    monkeypatch.setattr(search, "_align_coarsely", record_pairs)
    first, second = (
        [create_thumbnail(draw_scene(seed, SIZE), q) for q in (90, 50)] for seed in (0, 1)
    )
    assert find_copy_sets(first, cache) == [[0, 1]]
    assert find_copy_sets(first + second, cache) == [[0, 1], [2, 3]]
    assert sum({each.query, each.target} == {0, 1} for each in aligned) == 1
    aligned.clear()
    assert find_copy_sets(first, cache) == [[0, 1]]
    assert not aligned
