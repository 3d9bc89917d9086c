"""Write each image's detections as a GeoJSON file."""

import contextlib
import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from upath import UPath

from pixelrail.modules.tasks.annotation_writer import AnnotatedImage, AnnotationWriter
from pixelrail.runtime import progress
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.errors import UsageError

WGS84_CODE = 4326
DECIMALS = 9  # of a degree: 0.1 mm


class GeoJsonWriter(AnnotationWriter):
    """A file per image, because each has its own CRS. Its first line has a digest of the others."""

    def __init__(self, path: str, classes: Sequence[str]) -> None:
        super().__init__(path, classes)
        if path == "-" or self.path.is_file() or self.path.suffix in (".geojson", ".json"):
            raise UsageError(
                f"--geojson takes a directory, for a file per image. Received: {path}."
            )

    @contextlib.contextmanager
    def open_writer(self, job_name: str) -> Iterator[Callable[[AnnotatedImage], None]]:
        def write_image(image: AnnotatedImage) -> None:
            stems = posixpath.splitext(image.relative_path)[0], image.relative_path
            files = [self.path / f"{stem}.geojson" for stem in stems]
            if not (file := next((each for each in files if _is_writable(each, image)), None)):
                raise UsageError(
                    f"{files[-1]} was edited, or this command did not write it for {image.path}. "
                    "Pass --geojson another directory."
                )
            write_atomically(file, _add_marker(_format_collection(image), image))

        yield write_image


def _is_writable(file: UPath, image: AnnotatedImage) -> bool:
    if not file.is_file():
        return not (file.exists() or file.is_symlink())
    content = file.read_bytes()
    return content == _add_marker(content.partition(b"\n")[2], image)


def _add_marker(body: bytes, image: AnnotatedImage) -> bytes:
    digest = compute_digest(body, ascii(image.path))[:32]
    return f'{{"type": "FeatureCollection", "pixelrail": "{digest}",\n'.encode() + body


def _format_collection(image: AnnotatedImage) -> bytes:
    boxes = np.reshape(image.fields["boxes"], (-1, 4))
    rings, crs_member = _project_rings(boxes[:, [0, 1, 2, 1, 2, 3, 0, 3, 0, 1]], image)
    rings = rings.reshape(-1, 5, 2)
    # An exterior ring is counterclockwise.
    first, second = rings[:, 1] - rings[:, 0], rings[:, 2] - rings[:, 1]
    is_clockwise = first[:, 0] * second[:, 1] < first[:, 1] * second[:, 0]
    rings[is_clockwise] = rings[is_clockwise, ::-1]
    columns = rings.round(DECIMALS).tolist(), image.fields["labels"], image.fields["scores"]
    features = (
        {
            "type": "Feature",
            "properties": {"label": label, "score": score},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }
        for ring, label, score in zip(*columns, strict=True)
    )
    members = "".join(f'"{key}": {json.dumps(value)},\n' for key, value in crs_member.items())
    return (f'{members}"features": [\n' + ",\n".join(map(json.dumps, features)) + "\n]}\n").encode()


def _project_rings(rings: np.ndarray, image: AnnotatedImage) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the points in the image's CRS, and the `crs` member, which is null if unknown."""
    from pixelrail.data.rasters.georeferencing import read_georeferencing  # imports tifffile

    georeferencing = read_georeferencing(image.path)
    if georeferencing.matrix is not None:
        rings = georeferencing.transform_points(rings.reshape(-1, 2), (image.height, image.width))
    if georeferencing.matrix is not None and (code := georeferencing.epsg_code):
        crs = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{code}"}}
        return rings, {} if code == WGS84_CODE else {"crs": crs}
    if georeferencing.matrix is not None:
        progress.log_warning(
            f"{image.path} has no EPSG code, so its GeoJSON names no CRS. Assign it the image's."
        )
    elif georeferencing.tags:
        progress.log_warning(f"{image.path} has no affine transform, so its GeoJSON is in pixels.")
    return rings, {"crs": None}
