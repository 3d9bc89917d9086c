"""Decide whether two frames differ by more than noise, without converting them to RGB."""

import numpy as np
from av import VideoFrame
from av.video.reformatter import VideoReformatter
from PIL import Image

CELL_SIZE = 4  # pixels; averaging a cell divides sensor noise by 4, yet keeps a small object
MAX_CELL_DIFFERENCE = 10  # in 8-bit levels of luma or chroma, for any one cell
MAX_MEAN_DIFFERENCE = 2.5  # for a whole plane
PLANAR_FORMATS = ("yuv420p", "yuvj420p")

type Thumbnail = list[np.ndarray]
"""The mean of each cell in the Y, U and V planes, as uint8."""


def compute_thumbnail(frame: VideoFrame, reformatter: VideoReformatter) -> Thumbnail:
    if frame.format.name not in PLANAR_FORMATS:
        frame = reformatter.reformat(frame, format="yuv420p", threads=1)
    planes = (
        Image.frombuffer("L", (plane.width, plane.height), plane, "raw", "L", plane.line_size, 1)  # type: ignore[arg-type]
        for plane in frame.planes
    )
    factors = CELL_SIZE, CELL_SIZE // 2, CELL_SIZE // 2  # chroma has half the resolution
    return [np.asarray(plane.reduce(factor)) for plane, factor in zip(planes, factors, strict=True)]


def has_changed(first: Thumbnail, second: Thumbnail) -> bool:
    if first[0].shape != second[0].shape:
        return True
    differences = (np.maximum(a, b) - np.minimum(a, b) for a, b in zip(first, second, strict=True))
    return any(
        difference.max() > MAX_CELL_DIFFERENCE or difference.mean() > MAX_MEAN_DIFFERENCE
        for difference in differences
    )
