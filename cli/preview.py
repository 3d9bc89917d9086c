"""Render an image in the terminal, two pixels per character."""

import numpy as np
from PIL import Image
from rich.text import Text

PREVIEW_SIZE = 48


def render_preview(pixels: np.ndarray) -> Text:
    image = Image.fromarray(pixels)
    image.thumbnail((PREVIEW_SIZE, PREVIEW_SIZE))
    rows, text = np.asarray(image).tolist(), Text()
    for top_row, bottom_row in zip(rows[::2], rows[1::2], strict=False):
        for top, bottom in zip(top_row, bottom_row, strict=True):
            text.append("▀", f"#{bytes(top).hex()} on #{bytes(bottom).hex()}")
        text.append("\n")
    return text
