"""SAHI's sliced prediction around a tiled detector's ONNX file, with the same tile and overlap.

It omits SAHI's extra pass over the whole image, which this model would split into tiles again.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction


class OnnxDetector(DetectionModel):
    def set_device(self, device=None):
        self.device = "cpu"  # the base class would import PyTorch

    def load_model(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.model = onnxruntime.InferenceSession(self.model_path, options)

    def perform_inference(self, image):
        inputs = {"image": image, "size": np.array(image.shape[:2], np.int32)}
        *columns, count = self.model.run(["boxes", "scores", "class_indices", "count"], inputs)
        self._original_predictions = [column[:count].tolist() for column in columns]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list=None, full_shape_list=None
    ):
        offset = {"shift_amount": shift_amount_list[0], "full_shape": full_shape_list[0]}
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(box, index, str(index), score=score, **offset)
                for box, score, index in zip(*self._original_predictions, strict=True)
            ]
        ]


if __name__ == "__main__":
    model_path, image_path, tile, overlap = sys.argv[1:]
    result = get_sliced_prediction(
        image_path,
        OnnxDetector(model_path),
        slice_height=int(tile),
        slice_width=int(tile),
        overlap_height_ratio=int(overlap) / int(tile),
        overlap_width_ratio=int(overlap) / int(tile),
        perform_standard_pred=False,
        verbose=0,
    )
    print(len(result.to_coco_predictions()))
