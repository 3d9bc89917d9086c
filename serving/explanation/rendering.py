"""Draw a heatmap on its image, and lay out an overlay above thumbnails."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pixelrail.data.images.visualization import render_gradient

# RGBA by a cell's fraction of the largest drop, from invisible to red.
COLOR_STOPS = {0.15: (255, 230, 0, 0), 0.5: (255, 170, 0, 100), 1.0: (230, 0, 30, 160)}
MIN_FULL_SCALE = 0.5  # in log-odds; int8 rounding alone causes smaller differences
SHEET_WIDTH = 800
MARGIN = 8
FONT_SIZE = 13
CAPTION_HEIGHT = 40
CHARACTER_WIDTH = 0.55  # of the font size


def render_heatmap(image: Image.Image, heatmap: np.ndarray) -> Image.Image:
    """Tint the regions above the median, because any mask lowers a score a little."""
    excess = heatmap - max(np.median(heatmap), 0)
    fractions = excess / max(excess.max(), MIN_FULL_SCALE)
    return render_gradient(image, fractions, COLOR_STOPS, Image.Resampling.BICUBIC)


def render_sheet(
    overlay: Image.Image, thumbnails: Sequence[tuple[Image.Image, Sequence[str]]]
) -> Image.Image:
    """Return `overlay` above a row of thumbnails, each with up to two lines of text."""
    if not thumbnails:
        return overlay
    scale = SHEET_WIDTH / max(overlay.size)
    top = overlay.resize((max(round(overlay.width * scale), 1), round(overlay.height * scale) or 1))
    step = (SHEET_WIDTH - MARGIN) // max(len(thumbnails), 4)
    side, y = step - MARGIN, top.height + MARGIN
    sheet = Image.new("RGB", (SHEET_WIDTH, y + side + CAPTION_HEIGHT), "white")
    sheet.paste(top, ((SHEET_WIDTH - top.width) // 2, 0))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(FONT_SIZE)
    line_length = int(side / (CHARACTER_WIDTH * FONT_SIZE))
    for index, (thumbnail, lines) in enumerate(thumbnails):
        x = MARGIN + index * step
        sheet.paste(ImageOps.fit(thumbnail, (side, side)), (x, y))
        text = "\n".join(textwrap.fill(line, line_length).partition("\n")[0] for line in lines)
        draw.text((x, y + side + 2), text, "black", font)
    return sheet
