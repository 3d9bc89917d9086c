"""Explain one prediction. A task that draws its own overlay keeps it; any other gets a heatmap."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from pixelrail.data.images.visualization import decode_preview, encode_thumbnail
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.concurrency import map_ordered
from pixelrail.runtime.formatting import format_name_list
from pixelrail.runtime.html_tables import JpegCell, render_table
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.serving.batcher import Batcher
from pixelrail.serving.explanation.occlusion import compute_heatmap
from pixelrail.serving.explanation.rendering import render_heatmap, render_sheet
from pixelrail.serving.loaded_model import LoadedModel
from pixelrail.serving.predictions import Prediction

if TYPE_CHECKING:
    from pixelrail.serving.explanation.neighbors import Neighbor

MAX_OVERLAY_SIZE = 1024
NOTEBOOK_OVERLAY_SIZE = 480
NEIGHBOR_COLUMNS = ("Nearest training image", "Label", "Similarity")


@dataclass(frozen=True, eq=False)
class Explanation:
    prediction: Prediction
    label: str | None  # the class that `heatmap` explains; None for a task's own overlay
    heatmap: np.ndarray | None = field(repr=False)  # [rows, columns] that span the oriented image
    overlay: Image.Image = field(repr=False)
    neighbors: tuple["Neighbor", ...] = ()

    def render_image(self) -> Image.Image:
        """Return `overlay` above the nearest training images."""
        thumbnails = [
            (each.thumbnail, (each.label, f"similarity {each.similarity:.2f}"))
            for each in self.neighbors
            if each.thumbnail
        ]
        return render_sheet(self.overlay, thumbnails)

    def list_neighbor_rows(self) -> list[tuple[str, str, str]]:
        """Return the cells of NEIGHBOR_COLUMNS."""
        return [(n.name, n.label, f"{n.similarity:.2f}") for n in self.neighbors]

    def list_heatmap_rows(self) -> list[list[float]] | None:
        """Return `heatmap` as JSON values."""
        return None if self.heatmap is None else self.heatmap.astype(float).round(3).tolist()

    def to_summary(self) -> dict[str, Any]:
        """Return the JSON object of `explain --json`."""
        return {
            "prediction": self.prediction.to_summary().model_dump(exclude_defaults=True),
            "label": self.label,
            "heatmap": self.list_heatmap_rows(),
            "neighbors": [
                {"name": each.name, "label": each.label, "similarity": round(each.similarity, 6)}
                for each in self.neighbors
            ],
        }

    def _repr_html_(self) -> str:
        overlay = JpegCell(encode_thumbnail(self.overlay, NOTEBOOK_OVERLAY_SIZE))
        header = [f"Heatmap of {self.label}"] if self.label else []
        page = render_table(header, [[overlay]], self.prediction.format_text())
        rows = [
            (*cells, each.thumbnail and JpegCell(encode_thumbnail(each.thumbnail, 96)))
            for each, cells in zip(self.neighbors, self.list_neighbor_rows(), strict=True)
        ]
        return page + (render_table((*NEIGHBOR_COLUMNS, ""), rows) if rows else "")


def explain_file(
    model: LoadedModel,
    batcher: Batcher,
    source: str | bytes,
    label: str | None = None,
    max_mb: float | None = None,
    max_pending: int = 1,
) -> Explanation:
    """Explain a path or a file's bytes, with at most `max_pending` predictions queued at a time."""
    card = model.card
    has_overlay = "overlay" in get_task(card.task).predictions.file_kinds
    if label is not None:
        _check_label(label, card, has_overlay)
    prediction = batcher.submit(model, source, max_mb).result()
    with batcher.open_image(card, source, max_mb) as image:
        if has_overlay:
            overlay = prediction.format.render_overlay(image.content, prediction.to_outputs(), card)
            return Explanation(prediction, None, prediction.heatmap, overlay)
        pixels = model.compute_input_pixels(image.content)
        preview = decode_preview(image.content, MAX_OVERLAY_SIZE, card.preprocessing)
    if label is None:
        present = prediction.format.get_present_labels(prediction.to_outputs(), card.classes)
        label = next(iter(present), card.classes[prediction.probabilities.argmax()])
    index = card.classes.index(label)

    def score_images(images: Iterable[np.ndarray]) -> list[float]:
        results = map_ordered(images, lambda rgb: batcher.submit(model, rgb), max_pending)
        return [result.probabilities[index] for _, result in results]

    heatmap = compute_heatmap(pixels, prediction.size, card.preprocessing, score_images)
    return Explanation(prediction, label, heatmap, render_heatmap(preview, heatmap))


def _check_label(label: str, card: ModelCard, has_overlay: bool) -> None:
    if has_overlay:
        raise UsageError(f"A `{card.task}` model's overlay shows every class. Omit the label.")
    if label not in card.classes:
        raise UsageError(f"The model has no class `{label}`: {format_name_list(card.classes)}.")
