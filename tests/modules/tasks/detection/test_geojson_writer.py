import json

import numpy as np
import pytest
from raster_files import ORIGIN, create_geo_tags, write_tiff

from pixelrail.modules.tasks.annotation_writer import AnnotatedImage
from pixelrail.modules.tasks.detection.geojson_writer import GeoJsonWriter
from pixelrail.schema.errors import UsageError

FIELDS = {"boxes": [(2, 4, 10, 20)], "labels": ['a "tree"'], "scores": [0.5]}
UTM = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32617"}}
SHEAR = (34264, "d", 16, (1, 1, 0, ORIGIN[0], 0, 2, 0, ORIGIN[1], *[0] * 7, 1), True)


def write_boxes(directory, tags=(), size=(30, 40), fields=FIELDS):
    path = write_tiff(directory / "image.tif", np.zeros((30, 40), np.uint8), tags)
    with GeoJsonWriter(str(directory / "out"), ()).open_writer("job") as write_image:
        write_image(AnnotatedImage(path, "image.tif", *size, fields))
    return json.loads((directory / "out/image.geojson").read_text())


@pytest.mark.parametrize(
    ("tags", "size", "crs", "expected"),
    [
        (create_geo_tags(), (30, 40), UTM, (1, -10, 5, -2)),
        (create_geo_tags(raster_type=2), (30, 40), UTM, (0.75, -9.75, 4.75, -1.75)),
        (create_geo_tags(4326), (30, 40), "absent", (1, -10, 5, -2)),
        (create_geo_tags(32767), (30, 40), None, (1, -10, 5, -2)),
        ([*create_geo_tags(), (274, "H", 1, 6, True)], (40, 30), UTM, (2, -14, 10, -10)),
        ([SHEAR, *create_geo_tags()[2:]], (30, 40), UTM, (6, 8, 30, 40)),
        ((), (30, 40), None, np.subtract((2, 4, 10, 20), ORIGIN * 2)),
    ],
)
def test_geojson_writer_uses_crs_of_image(tmp_path, tags, size, crs, expected):
    collection = write_boxes(tmp_path, tags, size)
    (feature,) = collection["features"]
    ring = np.subtract(feature["geometry"]["coordinates"][0], ORIGIN)
    assert collection.get("crs", "absent") == crs
    assert feature["properties"] == {"label": 'a "tree"', "score": 0.5}
    assert [*ring.min(0), *ring.max(0)] == list(expected)
    assert (ring[0] == ring[-1]).all()
    assert np.sum(ring[:-1, 0] * ring[1:, 1] - ring[1:, 0] * ring[:-1, 1]) > 0  # counterclockwise


def test_geojson_writer_replaces_only_unmodified_files(tmp_path):
    write_boxes(tmp_path)
    assert (
        write_boxes(tmp_path, create_geo_tags(), fields=dict.fromkeys(FIELDS, ()))["features"] == []
    )
    (tmp_path / "out/image.geojson").write_text("{}")
    assert write_boxes(tmp_path) == {}
    (tmp_path / "out/image.tif.geojson").write_text("{}")
    with pytest.raises(UsageError, match="was edited"):
        write_boxes(tmp_path)
    with pytest.raises(UsageError, match="takes a directory"):
        GeoJsonWriter("boxes.geojson", ())
