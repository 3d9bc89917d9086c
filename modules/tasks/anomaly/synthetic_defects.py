"""Paint a defect on a good image, so that the gate can test a detector without real defects."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE_RANGE = (0.06, 0.3)  # of a defect, relative to the image; small ones keep the test sensitive
CENTER_RANGE = (0.25, 0.75)  # a part is usually in the middle of the frame
OPACITY_RANGE = (0.6, 1.0)
MIN_CONTRAST = 64  # of 255
SCRATCH_WIDTH = 0.012
VERTEX_COUNT = 9


def paint_defect(image: Image.Image, seed: int) -> Image.Image:
    """Return a copy of an RGB image with a scratch, a stain or a piece from elsewhere in it."""
    generator = np.random.default_rng(seed)
    kind = generator.choice(["scratch", "stain", "piece"])
    mask = _draw_outline(image.size, generator, is_line=kind == "scratch")
    # Shift the brightness toward the middle, where it cannot clip.
    region = np.asarray(image.crop(mask.getbbox()))
    shift = generator.uniform(MIN_CONTRAST, 2 * MIN_CONTRAST) * (-1 if region.mean() > 110 else 1)
    source = image
    if kind == "piece":
        source, shift = image.transpose(Image.Transpose.ROTATE_90).resize(image.size), shift / 2
    defect = source.point(lambda level: min(max(round(level + shift), 0), 255))
    return Image.composite(defect, image, mask)


def _draw_outline(
    size: tuple[int, int], generator: np.random.Generator, is_line: bool
) -> Image.Image:
    extent = np.exp(generator.uniform(*np.log(SIZE_RANGE)))
    if is_line:
        angles = generator.uniform(0, 2 * np.pi) + generator.normal(0, 0.3, VERTEX_COUNT).cumsum()
        offsets = (2 * extent / VERTEX_COUNT * np.exp(1j * angles)).cumsum()
    else:
        angles = np.linspace(0, 2 * np.pi, VERTEX_COUNT, endpoint=False)
        offsets = extent / 2 * generator.uniform(0.6, 1.2, VERTEX_COUNT) * np.exp(1j * angles)
    points = offsets - offsets.mean() + complex(*generator.uniform(*CENTER_RANGE, 2))
    vertices = [(point.real * size[0], point.imag * size[1]) for point in points]
    mask, width = Image.new("L", size), max(round(SCRATCH_WIDTH * max(size)), 1)
    opacity = round(255 * generator.uniform(*OPACITY_RANGE))
    if is_line:
        ImageDraw.Draw(mask).line(vertices, opacity, width, "curve")
    else:
        ImageDraw.Draw(mask).polygon(vertices, opacity)
    return mask.filter(ImageFilter.GaussianBlur(width / 4))
