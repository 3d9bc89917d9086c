"""Signed distance functions of the demo's parts: negative inside the metal.

A part is about 2 units wide and centered on the origin. Points are complex numbers, x + iy.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator


def draw_washer(xy: np.ndarray, rng: Generator) -> np.ndarray:
    return _cut_holes(abs(xy) - 1, xy, [0], rng.uniform(0.18, 0.32))


def draw_nut(xy: np.ndarray, rng: Generator) -> np.ndarray:
    hexagon = np.maximum(_fold_sectors(xy, 6).real - 0.92, abs(xy) - 1.03)
    return _cut_holes(hexagon, xy, [0], rng.uniform(0.22, 0.32))


def draw_gear(xy: np.ndarray, rng: Generator) -> np.ndarray:
    teeth = np.clip(1.7 * np.cos(int(rng.integers(10, 19)) * np.angle(xy)), -1, 1)
    keyway = _draw_box(xy - 0.2, 0.08, 0.05, 0.01)
    return _cut_holes(np.maximum(abs(xy) - 0.95 - 0.08 * teeth, -keyway), xy, [0], 0.2)


def draw_flange(xy: np.ndarray, rng: Generator) -> np.ndarray:
    bolted = _cut_holes(abs(xy) - 1, _fold_sectors(xy, int(rng.integers(3, 7))), [0.8], 0.08)
    return _cut_holes(bolted, xy, [0], rng.uniform(0.12, 0.22))


def draw_plate(xy: np.ndarray, rng: Generator) -> np.ndarray:
    width, height = rng.uniform(0.85, 1), rng.uniform(0.6, 0.8)
    sheet = _draw_box(xy, width, height, rng.uniform(0.05, 0.22))
    quadrant = abs(xy.real) + 1j * abs(xy.imag)
    return _cut_holes(sheet, quadrant, [complex(width - 0.2, height - 0.2)], 0.08)


def draw_bracket(xy: np.ndarray, rng: Generator) -> np.ndarray:
    width, height = rng.uniform(0.7, 0.85, 2).tolist()
    notch = _draw_box(xy - complex(1, 1), width, height, 0.18)
    outline = np.maximum(_draw_box(xy, 0.85, 0.85, 0.12), -notch)
    return _cut_holes(outline, xy, [0.58 - 0.35j, -0.35 + 0.58j], 0.1)


def draw_link(xy: np.ndarray, rng: Generator) -> np.ndarray:
    height = rng.uniform(0.52, 0.64)
    outline = _draw_box(xy, 1.12, height, height)
    return _cut_holes(outline, xy, [-0.72, 0.72], rng.uniform(0.12, 0.17))


PARTS: tuple[Callable[[np.ndarray, Generator], np.ndarray], ...] = (
    *(draw_washer, draw_nut, draw_gear, draw_flange),
    *(draw_plate, draw_bracket, draw_link),
)


def _draw_box(xy: np.ndarray, half_width: float, half_height: float, radius: float) -> np.ndarray:
    x, y = abs(xy.real) - half_width + radius, abs(xy.imag) - half_height + radius
    return np.hypot(np.maximum(x, 0), np.maximum(y, 0)) + np.minimum(np.maximum(x, y), 0) - radius


def _cut_holes(
    sdf: np.ndarray, xy: np.ndarray, centers: list[complex], radius: float
) -> np.ndarray:
    for center in centers:
        sdf = np.maximum(sdf, radius - abs(xy - center))
    return sdf


def _fold_sectors(xy: np.ndarray, sector_count: int) -> np.ndarray:
    """Rotate every sector onto the one around the x axis, so a shape repeats in each."""
    step = 2 * np.pi / sector_count
    angle = (np.angle(xy) + step / 2) % step - step / 2
    return abs(xy) * (np.cos(angle) + 1j * np.sin(angle))
