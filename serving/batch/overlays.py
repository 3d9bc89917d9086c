"""Draw a prediction on an image or a video frame, and write annotated videos."""

import contextlib
import io
import os
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from upath import UPath

from pixelrail.data.images.visualization import decode_oriented
from pixelrail.runtime.filesystem import open_atomically
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.serving.predictions import Prediction

if TYPE_CHECKING:
    from pixelrail.data.video.writer import FrameWriter

MIN_FONT_SIZE = 10
FONT_SIZE_FRACTION = 0.04  # of the image's short side
CHARACTER_WIDTH = 0.6  # of the font size
MAX_CAPTION_LINES = 2


def render_overlay(
    source: bytes | np.ndarray, prediction: Prediction, card: ModelCard
) -> Image.Image:
    """Annotate a validated file or RGB pixels. A task that draws no overlay gets a caption."""
    outputs = prediction.to_outputs()
    if "overlay" in prediction.format.file_kinds:
        if isinstance(source, np.ndarray):
            Image.fromarray(source).save(file := io.BytesIO(), "PNG", compress_level=0)
            source = file.getvalue()
        return prediction.format.render_overlay(source, outputs, card)
    image = decode_oriented(source) if isinstance(source, bytes) else Image.fromarray(source)
    _draw_caption(image, prediction.format.format_summary(outputs, prediction.classes))
    return image


def _draw_caption(image: Image.Image, text: str) -> None:
    font_size = max(MIN_FONT_SIZE, round(FONT_SIZE_FRACTION * min(image.size)))
    line_length = max(4, int(image.width / (CHARACTER_WIDTH * font_size)))
    text = textwrap.fill(text, line_length, max_lines=MAX_CAPTION_LINES, placeholder="...")
    draw, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(font_size)
    margin = font_size // 3
    _, _, right, bottom = draw.textbbox((margin, margin), text, font)
    draw.rectangle((0, 0, right + margin, bottom + margin), (0, 0, 0, 180))
    draw.text((margin, margin), text, "white", font)


def select_video_path(candidates: Iterator[UPath], source_path: str) -> UPath:
    """Return the first path that is free, or that holds the annotated video of `source_path`."""
    from pixelrail.data.video.reader import open_video

    def is_writable(path: UPath) -> bool:
        if not path.is_file():
            return not (path.exists() or path.is_symlink())
        with contextlib.suppress(InvalidImageError), open_video(str(path), Limits()) as opened:
            return opened[0].metadata.get("comment") == _format_marker(source_path)
        return False

    return next(filter(is_writable, candidates))


@contextlib.contextmanager
def open_overlay_video(path: UPath, source_path: str) -> Iterator["FrameWriter"]:
    """The file appears on a normal exit, with none of the source's metadata or audio."""
    from pixelrail.data.video.writer import open_video_writer

    with (
        open_atomically(path, source_path) as file,
        open_video_writer(file, _format_marker(source_path)) as write_frame,
    ):
        yield write_frame


def _format_marker(source_path: str) -> str:
    return f"Pixelrail {compute_digest(os.fsencode(source_path))[:32]}"
