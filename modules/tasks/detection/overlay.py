"""Draw labeled boxes on an image."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from pixelrail.data.images.visualization import get_class_colors

MAX_CAPTION_LENGTH = 40
MIN_FONT_SIZE = 13
FONT_SIZE_DIVISOR = 50  # of the image's long side

type Color = tuple[int, int, int]
type Rectangle = tuple[float, float, float, float]


class DrawnBox(NamedTuple):
    corners: Sequence[float]  # x1, y1, x2 and y2, in pixels of the image that is drawn on
    caption: str
    color: Color


def get_box_colors(class_count: int) -> list[Color]:
    """Return a color per class. The first color of masks, for the background, is omitted."""
    return get_class_colors(class_count + 1)[1:]


def format_class_name(name: str, class_index: int) -> str:
    """Return `name` without accents, or else the index: Pillow's font has only ASCII."""
    letters = unicodedata.normalize("NFKD", name.replace("ß", "ss"))
    text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return text if text.isascii() else f"class {class_index}"


def draw_boxes(image: Image.Image, boxes: Iterable[DrawnBox]) -> Image.Image:
    """Return a copy with `boxes`, most important first. No caption covers another."""
    image, boxes = image.convert("RGB"), list(boxes)
    font_size = max(MIN_FONT_SIZE, max(image.size) // FONT_SIZE_DIVISOR)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(font_size)
    for (x1, y1, x2, y2), _, color in reversed(boxes):
        draw.rectangle((x1, y1, max(x1, x2), max(y1, y2)), None, color, max(2, font_size // 7))
    occupied: list[Rectangle] = []
    for corners, caption, color in boxes:
        text = " ".join(caption.split())
        if len(text) > MAX_CAPTION_LENGTH:  # keep the end, which has the score
            text = f"{text[: MAX_CAPTION_LENGTH - 11]}...{text[-8:]}"
        size = draw.textlength(text, font) + 6, font_size + 4
        if text and (area := _find_free_area(corners, size, image.size, occupied)):
            occupied.append(area)
            draw.rectangle(area, color)
            red, green, blue = color
            text_color = "black" if 0.3 * red + 0.59 * green + 0.11 * blue > 125 else "white"
            draw.text((area[0] + 3, area[1] + 1), text, text_color, font)
    return image


def _find_free_area(
    corners: Sequence[float],
    size: tuple[float, float],
    image_size: tuple[int, int],
    occupied: Sequence[Rectangle],
) -> Rectangle | None:
    """Return the first free position for a caption: above the box, below it, or inside it."""
    (x1, y1, _, y2), (width, height) = corners, size
    left = max(min(x1, image_size[0] - width), 0)
    for top in (y1 - height, y2, y1, y2 - height):
        right, bottom = left + width, top + height
        overlaps = (left < r and x < right and top < b and y < bottom for x, y, r, b in occupied)
        if top >= 0 and bottom <= image_size[1] and not any(overlaps):
            return left, top, right, bottom
    return None
