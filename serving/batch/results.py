"""The output of `predict` for one image or video frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from pixelrail.data.video.files import Frame
from pixelrail.schema.errors import InvalidImageError


class BatchResult(NamedTuple):
    """One image's output in each format. A checkpoint stores it as JSON."""

    cells: dict[str, Any]  # by table column
    text: str
    summary: dict[str, Any]  # the `--json` object; it may hold a mask, so it is empty unless needed
    files: dict[str, str]  # the paths of its "mask" and "overlay", if they were written
    annotation: Sequence[Any] | None = None  # an `AnnotatedImage`, if it is needed

    @classmethod
    def from_error(cls, name: str, error: InvalidImageError, frame: Frame | None = None) -> Self:
        cells = get_source_cells(name, frame) | {"error": str(error)}
        return cls(cells, f"{format_source(name, frame)}  error: {error}", cells, {})

    @property
    def has_failed(self) -> bool:
        return "error" in self.cells


def get_source_cells(name: str, frame: Frame | None) -> dict[str, Any]:
    return {"path": name} | ({"frame": frame.index, "time": frame.time} if frame else {})


def format_source(name: str, frame: Frame | None) -> str:
    return f"{name}  frame {frame.index}  {frame.time:.2f} s" if frame else name
