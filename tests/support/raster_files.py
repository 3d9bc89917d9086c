"""Builders of GeoTIFF files, with a mask that follows from their pixels."""

import numpy as np
import tifffile
from PIL import Image

ORIGIN, PIXEL_SIZE, EPSG_CODE = (404_000.0, 3_285_000.0), 0.5, 32617


def create_geo_tags(epsg_code=EPSG_CODE, raster_type=1):
    model_type, key = (2, 2048) if epsg_code == 4326 else (1, 3072)
    keys = [(1, 1, 0, 4), (1024, 0, 1, model_type), (1025, 0, 1, raster_type)]
    keys += [(1026, 34737, 8, 0), (key, 0, 1, epsg_code)]
    return [
        (33550, "d", 3, (PIXEL_SIZE, PIXEL_SIZE, 0), True),
        (33922, "d", 6, (0, 0, 0, *ORIGIN, 0), True),
        (34735, "H", 20, np.ravel(keys).tolist(), True),
        (34737, "s", 0, b" Sample|", True),
    ]


def create_scene(height, width, seed=0):
    """Return RGB pixels with red blobs on a green texture, and the mask of the blobs."""
    generator = np.random.default_rng(seed)
    noise = generator.integers(0, 256, (height // 24 + 2, width // 24 + 2, 4), np.uint8)
    bands = [Image.fromarray(band) for band in np.moveaxis(noise, -1, 0)]
    fields = np.dstack([band.resize((width, height), Image.Resampling.BICUBIC) for band in bands])
    mask = fields[..., 3] > 170
    colors = np.where(mask[..., None], np.uint8([170, 30, 30]), np.uint8([30, 110, 30]))
    return fields[..., :3] // 4 + colors, mask.astype(np.uint8)


def write_tiff(path, samples, tags=(), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    photometric = "rgb" if samples.ndim == 3 else "minisblack"
    tifffile.imwrite(path, samples, extratags=tags, **{"photometric": photometric} | options)
    return str(path)
