import tracemalloc
from dataclasses import replace

from pixelrail.data.audit.image_table import create_image_table
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.images.quality import QualityMetrics


def create_metadata(index):
    quality = QualityMetrics(0.5, 0, 1, index, bytes(5000), bytes(1024))
    name, slices = f"caf\udce9-{index}.jpg", {"site": "north"}
    return ImageMetadata(
        name, 2, f"{index:064}", "cat", None, None, slices, "PNG", 8, 9, quality, 3
    )


def test_image_table_round_trips_images_from_another_table():
    original = create_metadata(7)
    stored = create_image_table([(4, create_image_table([(0, original)])[0])])[4]
    assert replace(stored, metrics=stored.quality) == original


def test_image_table_holds_under_50_bytes_per_image():
    tracemalloc.start()
    try:
        table = create_image_table((index, create_metadata(index)) for index in range(2000))
        assert tracemalloc.get_traced_memory()[1] < 50 * len(table)
    finally:
        tracemalloc.stop()
