"""Render one synthetic metal part on a background, with optional defects."""

import cmath

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from pixelrail.data.demo.shapes import PARTS

_METAL_COLORS = ((0.66, 0.68, 0.71), (0.58, 0.61, 0.66), (0.7, 0.7, 0.68), (0.56, 0.58, 0.58))
_BACKGROUND_COLORS = (
    *((0.12, 0.13, 0.15), (0.11, 0.3, 0.25), (0.13, 0.23, 0.4)),
    *((0.25, 0.27, 0.3), (0.15, 0.32, 0.38), (0.33, 0.38, 0.45)),
)
_DARK_RUST, _LIGHT_RUST = np.array([(0.33, 0.14, 0.07), (0.76, 0.38, 0.13)], np.float32)
_BEVEL_WIDTH = 0.06
_SUPERSAMPLING = 3  # Pillow draws lines without antialiasing, so they are drawn at this scale


class Scene:
    """Images are [height, width, 3] floats in [0, 1]; points are x + iy, in part radii.

    Each `_paint_*` method paints one defect and returns its [height, width] bool mask.
    """

    def __init__(self, height: int, width: int, rng: Generator) -> None:
        self._rng = rng
        self.shape = (height, width)
        self._size = (width, height)
        self._radius = rng.uniform(0.38, 0.45) * min(height, width)
        self._center = complex(width, height) / 2 + self._sample_direction() * 0.08 * self._radius
        rows, columns = np.ogrid[:height, :width]
        self._points = ((columns + 1j * rows - self._center) / self._radius).astype(np.complex64)
        self._light = cmath.rect(1, rng.uniform(-2.7, -0.45))  # unit vector, roughly from above

        rotated = self._points * self._sample_direction()
        self._depth = -PARTS[rng.integers(len(PARTS))](rotated, rng)
        self._coverage = np.clip(self._depth * self._radius + 0.5, 0, 1)
        self._metal = self._render_metal(rotated)

    def paint_defect(self, kind: str) -> np.ndarray:
        """Paint a "scratch", "dent" or "rust" defect and return its mask."""
        paint = {"scratch": self._paint_scratch, "dent": self._paint_dent, "rust": self._paint_rust}
        return paint[kind]()

    def _paint_scratch(self) -> np.ndarray:
        """Paint 3 or 4 dark grooves, each with a bright edge."""
        canvas = Image.new("L", (self._size[0] * _SUPERSAMPLING, self._size[1] * _SUPERSAMPLING))
        draw, rng = ImageDraw.Draw(canvas), self._rng
        midpoint = self._sample_point()
        # Perpendicular to the direction of the center, where most parts have a hole.
        tangent = 1j * cmath.rect(1, cmath.phase(midpoint))
        steps = np.linspace(-1, 1, 13)
        for index in range(rng.integers(3, 5)):
            heading = tangent * cmath.rect(rng.uniform(0.45, 0.8), rng.normal(0, 0.3))
            start = midpoint + 1j * tangent * (0.13 * index - 0.18)
            path = start + heading * (steps + 1j * rng.uniform(-0.15, 0.15) * steps**2)
            points = (path * self._radius + self._center) * _SUPERSAMPLING
            line_width = rng.uniform(0.04, 0.06) * self._radius * _SUPERSAMPLING
            for step, p0, p1 in zip(steps[1:], points, points[1:], strict=False):
                tapered_width = round(line_width * (1 - 0.6 * step**2))
                draw.line([p0.real, p0.imag, p1.real, p1.imag], 255, max(tapered_width, 1))
        groove = np.asarray(canvas.reduce(_SUPERSAMPLING), np.float32) / 255
        highlight = self._shift_layer(groove, 0.02)
        self._metal = _blend_layer(_blend_layer(self._metal, 1, highlight), 0.13, groove)
        return (np.maximum(groove, highlight) > 0.35) & (self._coverage > 0.5)

    def _paint_dent(self) -> np.ndarray:
        """Paint 3 or 4 concave spots, dark on the side nearest the light and bright opposite."""
        dent_depth = np.zeros_like(self._depth)
        for _ in range(self._rng.integers(3, 5)):
            offset = (self._points - self._sample_point(dent_depth == 0)) * self._sample_direction()
            distance = np.hypot(offset.real, offset.imag * self._rng.uniform(1, 1.3))
            profile = np.maximum(1 - (distance / self._rng.uniform(0.2, 0.29)) ** 2, 0)
            dent_depth = np.maximum(dent_depth, profile)
        shade = 1 + 0.085 * self._compute_shading(-(dent_depth**1.3)) - 0.38 * dent_depth
        self._metal = self._metal * np.clip(shade, 0.15, 1.5)[..., None]
        return (dent_depth > 0.05) & (self._coverage > 0.5)

    def _paint_rust(self) -> np.ndarray:
        """Paint irregular textured patches inside a faint stain."""
        distance = np.minimum(
            abs(self._points - self._sample_point()) / self._rng.uniform(0.35, 0.55),
            abs(self._points - self._sample_point()) / self._rng.uniform(0.15, 0.35),
        )
        flakes = self._sample_noise(48)
        density = 1 - distance + 0.5 * self._sample_noise(12) + 0.25 * flakes
        mix = np.clip(0.6 + 0.6 * flakes + 0.4 * self._sample_noise(9) - 0.25 * density, 0, 1)
        stained = _blend_layer(self._metal, _LIGHT_RUST, np.clip(0.6 * density + 0.2, 0, 0.3))
        crust = _blend_layer(_DARK_RUST, _LIGHT_RUST, mix)
        self._metal = _blend_layer(stained, crust, np.clip(density * 7 + 0.5, 0, 0.95))
        return (density > 0) & (self._coverage > 0.5)

    def render_image(self) -> Image.Image:
        rng = self._rng
        bevel = self._compute_shading(np.clip(self._depth, 0, _BEVEL_WIDTH))
        metal = self._metal * (1 + 0.5 * bevel)[..., None]
        shadow = self._shift_layer(np.clip(self._depth * 7 + 0.7, 0, 1), 0.06)
        background = self._render_background() * (1 - 0.55 * shadow)[..., None]
        pixels = _blend_layer(background, metal, self._coverage)
        light_frame = self._points * self._light.conjugate()
        lighting = 1 + 0.09 * light_frame.real - 0.04 * abs(self._points) ** 2
        lighting += 0.012 * rng.standard_normal(lighting.shape, np.float32)
        gains = (255 * rng.uniform(0.9, 1.12) * rng.uniform(0.98, 1.02, 3)).astype(np.float32)
        pixels = np.clip(pixels * lighting[..., None] * gains, 0, 255)
        return Image.fromarray(pixels.astype(np.uint8))

    def _render_metal(self, rotated: np.ndarray) -> np.ndarray:
        """Render a lathe-turned finish (radial sheen) or a brushed finish (linear sheen)."""
        rng = self._rng
        light_frame = self._points * self._light.conjugate()
        if rng.random() < 0.5:
            grain, sheen = abs(rotated), np.cos(2 * np.angle(light_frame))
        else:
            grain, sheen = rotated.real, np.cos(2.6 * light_frame.real + rng.uniform(-1.5, 1.5))
        marks = rng.standard_normal(256, np.float32)[(grain * 60).astype(np.intp) % 256]
        gloss = 1 + rng.uniform(0.08, 0.17) * sheen + 0.016 * marks + 0.03 * self._sample_noise(5)
        return gloss[..., None] * self._sample_color(_METAL_COLORS)

    def _render_background(self) -> np.ndarray:
        """Render a plain, grid or striped background."""
        rng = self._rng
        grid = self._points * self._sample_direction() * rng.uniform(2.5, 4) + rng.random()
        x, y = abs(grid.real % 1 - 0.5), abs(grid.imag % 1 - 0.5)
        patterns = (0 * x, np.clip(1 - np.minimum(x, y) * 16, 0, 1), x - 0.25)
        texture = 0.06 * patterns[rng.integers(3)] + 0.02 * self._sample_noise(6)
        return texture[..., None] + self._sample_color(_BACKGROUND_COLORS)

    def _sample_point(self, is_free: np.ndarray | bool = True) -> complex:
        """Sample a point far from the part's edges, preferring those where `is_free`."""
        clearance = self._depth * np.where(is_free, 1, 0.1)
        return complex(self._rng.choice(self._points[clearance >= min(0.2, 0.8 * clearance.max())]))

    def _compute_shading(self, heights: np.ndarray) -> np.ndarray:
        """Return the slope of the height map toward the light."""
        dy, dx = np.gradient(heights)
        return -(dx * self._light.real + dy * self._light.imag) * self._radius

    def _shift_layer(self, layer: np.ndarray, distance: float) -> np.ndarray:
        """Translate `layer` away from the light by `distance` part radii."""
        step = -self._light * max(distance * self._radius, 1)
        shift = (1, 0, -round(step.real), 0, 1, -round(step.imag))
        shifted = Image.fromarray(layer).transform(self._size, Image.Transform.AFFINE, shift)
        return np.asarray(shifted)

    def _sample_noise(self, cells: int) -> np.ndarray:
        coarse = Image.fromarray(self._rng.uniform(-1, 1, (cells, cells)).astype(np.float32))
        return np.asarray(coarse.resize(self._size, Image.Resampling.BICUBIC))

    def _sample_color(self, choices: tuple[tuple[float, float, float], ...]) -> np.ndarray:
        return np.array(choices[self._rng.integers(len(choices))], np.float32)

    def _sample_direction(self) -> complex:
        return cmath.rect(1, self._rng.uniform(0, 2 * np.pi))


def _blend_layer(base: np.ndarray, overlay: np.ndarray | float, alpha: np.ndarray) -> np.ndarray:
    return base + (overlay - base) * alpha[..., None]
