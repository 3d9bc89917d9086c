"""A segmenter's outputs: a PNG in the values of the training masks."""

import base64
import io
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field

from pixelrail.data.images.visualization import decode_preview, render_overlay
from pixelrail.data.masks.class_indices import read_predicted_mask
from pixelrail.data.masks.encoding import format_mask_value
from pixelrail.modules.inference.json_outputs import decode_bytes
from pixelrail.modules.tasks.definition import Outputs, PredictionFormat, get_class_probabilities
from pixelrail.modules.tasks.response_fields import InputPreview, Overlay
from pixelrail.modules.tasks.segmentation.merging import MaskMerger
from pixelrail.modules.tasks.window_merger import MaskSink, WindowMerger
from pixelrail.schema.base import Record
from pixelrail.schema.records.model_card import ModelCard

MAX_OVERLAY_SIZE = 2048


class MaskResponse(Record):
    """A segmenter's prediction."""

    mask: Annotated[str, Field(description="A base64 PNG, the size of the oriented image.")]
    fractions: Annotated[
        dict[str, float], Field(alias="shares", description="Each class's fraction of the image.")
    ]
    version: int
    input_preview: InputPreview = None
    overlay: Overlay = None


def decode_mask(outputs: Outputs, card: ModelCard) -> np.ndarray:
    """Return each pixel's index in `card.classes`."""
    assert card.mask_encoding
    return read_predicted_mask(outputs["mask"], card.mask_encoding)


class MaskPredictions(PredictionFormat):
    output_keys = ("mask",)
    response_type = MaskResponse
    file_kinds = ("mask", "overlay")

    def decode_outputs(self, outputs: Outputs) -> dict[str, Any]:
        return {"mask": decode_bytes(outputs["mask"])}

    def encode_onnx_outputs(self, outputs: Outputs) -> dict[str, Any]:
        mask, file = np.atleast_3d(outputs["mask"]), io.BytesIO()  # [height, width, 1 or 3]
        image = Image.fromarray(mask[..., 0] if mask.shape[2] == 1 else mask)
        image.save(file, "PNG", compress_level=3)
        return {"mask": file.getvalue()}

    def compute_distance(self, first: Outputs, second: Outputs) -> float:
        """Return the fraction of the pixels that differ."""
        expected, actual = (
            np.atleast_3d(Image.open(io.BytesIO(outputs["mask"]), formats=["PNG"]))
            for outputs in (first, second)
        )
        return float((expected != actual).any(-1).mean()) if expected.shape == actual.shape else 1.0

    def get_reference_fields(self, outputs: Outputs) -> dict[str, Any]:
        return super().get_reference_fields(outputs) | {"mask": base64.b64encode(outputs["mask"])}

    def create_response(self, outputs: Outputs, classes: Sequence[str], version: int) -> Record:
        mask = base64.b64encode(outputs["mask"]).decode()
        fractions = get_class_probabilities(outputs, classes)
        return MaskResponse(mask=mask, fractions=fractions, version=version)

    def get_table_columns(self, classes: Sequence[str]) -> dict[str, type]:
        return dict.fromkeys(self.file_kinds, str) | {f"share_{name}": float for name in classes}

    def get_table_cells(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, Any]:
        fractions = get_class_probabilities(outputs, classes)
        return {f"share_{name}": fraction for name, fraction in fractions.items()}

    def get_present_labels(self, outputs: Outputs, classes: Sequence[str]) -> dict[str, float]:
        fractions = dict(zip(classes, map(float, outputs["probabilities"]), strict=True))
        names = self.list_reportable_labels(classes)
        return {name: fractions[name] for name in names if fractions[name] > 0}

    def list_reportable_labels(self, classes: Sequence[str]) -> Sequence[str]:
        """Exclude the background: the class with that name, or the unnamed value 0 or black."""
        background_names = ("background", format_mask_value(0), format_mask_value((0, 0, 0)))
        return [name for name in classes if name.lower() not in background_names]

    def count_output_pixels(self, height: int, width: int) -> int:
        return height * width

    def create_merger(
        self, card: ModelCard, size: tuple[int, int], preview_step: int, sink: MaskSink | None
    ) -> WindowMerger:
        return MaskMerger(card, size, preview_step, sink)

    def render_overlay(self, content: bytes, outputs: Outputs, card: ModelCard) -> Image.Image:
        image = decode_preview(content, MAX_OVERLAY_SIZE, card.preprocessing)
        mask = decode_mask(outputs, card)
        step = max(min(mask.shape) // MAX_OVERLAY_SIZE, 1)  # a full-size layer could take gigabytes
        return render_overlay(image, mask[::step, ::step])
