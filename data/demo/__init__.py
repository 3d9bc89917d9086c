"""Generate the demo dataset."""

from pixelrail.data.demo.generator import draw_demo

__all__ = ["draw_demo"]
