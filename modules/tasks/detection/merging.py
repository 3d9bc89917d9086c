"""Merge the detections of a large image's windows."""

from typing import Any

import numpy as np

from pixelrail.data.rasters.windows import Window
from pixelrail.modules.tasks.definition import Outputs
from pixelrail.modules.tasks.detection.detections import Detections, get_accepted
from pixelrail.modules.tasks.window_merger import WindowMerger


class BoxMerger(WindowMerger):
    """A box belongs to the core that has its center, so no suppression across windows is needed.

    Two cores meet in the middle of a tile that both windows have, with its neighbors in the cores.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._parts = [Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))]

    def add_window(
        self, window: Window, core: Window, outputs: Outputs | None, is_valid: np.ndarray
    ) -> None:
        if not outputs:
            return
        local = get_accepted(outputs)
        boxes = local.boxes + (window.left, window.top) * 2
        centers = np.minimum((boxes[:, :2] + boxes[:, 2:]) / 2, np.subtract(self.size[::-1], 0.5))
        is_kept = ((centers >= (core.left, core.top)) & (centers < (core.right, core.bottom))).all(
            1
        )
        for index in np.flatnonzero(is_kept) if not is_valid.all() else ():
            x1, y1, x2, y2 = local.boxes[index].astype(int)
            is_kept[index] = is_valid[y1 : y2 + 1, x1 : x2 + 1].any()
        self._parts.append(local._replace(boxes=boxes).select(is_kept))

    def merge_outputs(self) -> dict[str, Any]:
        merged = Detections(*map(np.concatenate, zip(*self._parts, strict=True)))
        merged = merged.select_best(count := len(merged.scores))
        best_scores = np.zeros(len(self.card.classes), np.float32)
        np.maximum.at(best_scores, merged.class_indices, merged.scores)
        return merged._asdict() | {"count": count, "probabilities": best_scores}

    def get_preview_outputs(self) -> dict[str, Any]:
        outputs = self.merge_outputs()
        return outputs | {"boxes": outputs["boxes"] / self.preview_step}
