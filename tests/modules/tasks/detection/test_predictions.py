import json
from types import SimpleNamespace

import numpy as np
import pytest
from box_predictions import make_card, make_outputs, make_prediction
from image_datasets import encode_image
from PIL import Image
from tritonclient.utils import triton_to_np_dtype

from pixelrail.modules.inference.json_outputs import encode_outputs
from pixelrail.modules.tasks.detection import TASK
from pixelrail.modules.tasks.detection.overlay import format_class_name, get_box_colors
from pixelrail.schema.records.model_card import TOLERANCES, Probe
from pixelrail.serving.output_tensors import describe_outputs, stack_outputs
from pixelrail.serving.protocols import inference_messages

FORMAT = TASK.predictions
DETECTIONS = [((2, 4, 20, 30.5), 0.9, 1), ((30, 8, 60, 40), 0.5, 1), ((1, 1, 9, 9), 0.7, 0)]


def draw_detections(seed):
    """Return 12 detections on a grid, by descending score."""
    generator = np.random.default_rng(seed)
    starts = np.array([(100 * (i % 6), 100 * (i // 6) + 700) for i in range(12)])
    corners = np.hstack([starts, starts + generator.uniform(30, 70, (12, 2))])
    scores = np.sort(generator.uniform(0.05, 0.95, 12))[::-1]
    return list(zip(corners, scores, generator.integers(2, size=12), strict=True))


def test_prediction_shows_only_detections_that_pass():
    prediction = make_prediction(DETECTIONS, count=2)
    assert prediction.to_summary().model_dump(mode="json", exclude_none=True) == {
        "boxes": [[2, 4, 20, 30.5], [30, 8, 60, 40]],
        "labels": ["dog", "dog"],
        "scores": [0.9, 0.5],
        "version": 1,
    }
    assert (prediction.boxes[0], prediction.labels) == ((2, 4, 20, 30.5), ("dog", "dog"))
    arguments = prediction.to_outputs(), prediction.classes
    assert FORMAT.format_summary(*arguments) == "2 dog"
    assert FORMAT.get_present_labels(*arguments) == {"dog": 0.9}
    cells = FORMAT.get_table_cells(*arguments)
    assert (cells["count"], cells["count_cat"], json.loads(cells["scores"])) == (2, 0, [0.9, 0.5])


@pytest.mark.parametrize(
    ("threshold", "expected"), [(0, (0.9, 0.7, 0.5)), (0.7, (0.9, 0.7)), (0.95, ())]
)
def test_apply_threshold_replaces_thresholds_of_classes(threshold, expected):
    prediction = make_prediction(DETECTIONS, count=2).apply_threshold(threshold)
    assert prediction.scores == prediction.to_summary().scores == expected


def test_outputs_have_fixed_tensors_and_survive_json():
    prediction = make_prediction(DETECTIONS)
    tensors = {each.name: (each.datatype, each.shape) for each in describe_outputs(prediction)}
    assert (tensors["boxes"], tensors["count"]) == (("FP32", (-1, 40, 4)), ("INT32", (-1,)))
    assert tensors["class_indices"] == ("INT32", (-1, 40))
    assert describe_outputs(make_prediction([])) == describe_outputs(prediction)
    outputs = prediction.to_outputs()
    received = FORMAT.decode_outputs(json.loads(json.dumps(encode_outputs(outputs))))
    probe = Probe(name="", content=b"", pixels_sha256="", **FORMAT.get_reference_fields(outputs))
    stored = dict(Probe.model_validate_json(probe.model_dump_json()))
    assert FORMAT.compute_distance(stored, received) == 0


@pytest.mark.parametrize("seed", range(10))
def test_compute_distance_ignores_order_thresholds_and_nms_ties(seed):
    detections = draw_detections(seed)
    (corners, score, class_index), *others = detections
    neighbor = corners + np.array([10, 0, 10, 0])
    for changed in (
        detections[::-1],
        [(neighbor, score + 1e-4, class_index), *others],
        [(corners + 1, 0.8 * score, class_index), *others],  # from another proposal
        [*detections, (neighbor, score - 0.01, class_index)],
        [*detections, ((0, 0, 9, 9), 0.001, 0)],
    ):
        distance = FORMAT.compute_distance(make_outputs(detections, 3), make_outputs(changed, 4))
        assert distance < TOLERANCES["float32"]


@pytest.mark.parametrize("seed", range(10))
def test_compute_distance_detects_wrong_boxes(seed):
    detections = draw_detections(seed)

    def measure(changed):
        return FORMAT.compute_distance(make_outputs(detections), make_outputs(changed))

    assert measure([(box + 0.5, *rest) for box, *rest in detections]) > TOLERANCES["float32"]
    for changed in (
        [(box + 8, *rest) for box, *rest in detections],
        [(box[[1, 0, 3, 2]], *rest) for box, *rest in detections],
        [(box, score, 1 - index) for box, score, index in detections],
        [(box, score / 2, index) for box, score, index in detections],
        [(box * np.nan, *rest) for box, *rest in detections],
        detections[1:],
        [(detections[0][0] + 1, 0.01, detections[0][2]), *detections[1:]],
        [],
    ):
        assert measure(changed) > max(TOLERANCES.values())


def test_render_overlay_draws_on_oriented_image():
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode_image(Image.new("RGB", (256, 128)), exif=exif)
    outputs = make_outputs([((10, 100, 60, 200), 0.9, 1), ((70, 20, 120, 60), 0.1, 0)], count=1)
    overlay = FORMAT.render_overlay(content, outputs, make_card(["cat", "dög\n" * 20]))
    assert overlay.size == (256, 512)
    assert overlay.getpixel((20, 300)) == overlay.getpixel((70, 400)) == get_box_colors(2)[1]
    assert overlay.getpixel((70, 300)) == overlay.getpixel((140, 80)) == (0, 0, 0)


def test_format_class_name_returns_only_ascii():
    assert [format_class_name(name, 3) for name in ("Größe", "猫")] == ["Grosse", "class 3"]


def test_open_inference_encodes_integer_outputs():
    request = inference_messages.InferenceRequest.model_construct(
        parameters=SimpleNamespace(binary_data_output=True), outputs=None
    )
    tensors = stack_outputs([make_prediction(DETECTIONS, count=2), make_prediction([])])
    received = {
        output.name: np.frombuffer(chunk, triton_to_np_dtype(output.datatype)).reshape(output.shape)
        for output, chunk in zip(*inference_messages.encode_outputs(request, tensors), strict=True)
    }
    assert received["count"].tolist() == [2, 0]
    assert received["class_indices"][0, :4].tolist() == [1, 1, 0, -1]
    assert received["boxes"][0, 0].tolist() == [2, 4, 20, 30.5]
