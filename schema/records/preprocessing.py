"""The preprocessing spec: how an image is converted to the model's input."""

from typing import Any

from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import ValueRange

MEAN = (0.485, 0.456, 0.406)
STANDARD_DEVIATION = (0.229, 0.224, 0.225)
FULL_COLOR_MANAGEMENT: dict[str, Any] = {"color_managed": True, "applies_primaries": True}


class PreprocessingSpec(Record):
    """One of three geometries: a center `crop`, full-size `tile`s, or a resize to a square."""

    resize: int = 256
    crop: int | None = None
    tile: int | None = None
    overlap: int = 0
    megapixels: float = 40
    decoded_megapixels: float | None = None  # the limit of a full-size decode, if it is lower
    # Whether ICC profiles, PNG gamma, XMP orientation, every TIFF band and `value_range` apply.
    color_managed: bool = False
    applies_primaries: bool = False  # and transfer functions, of PNG's cICP and cHRM and of nclx
    value_range: ValueRange | None = None  # of deep images; None if `train` had none

    @property
    def full_decode_megapixels(self) -> float:
        return min(self.megapixels, self.decoded_megapixels or self.megapixels)

    @property
    def input_size(self) -> int:
        """The height and width of the network's input."""
        return self.tile or self.crop or self.resize
