"""`predict --coco` and `--yolo`, with a model that returns constructed outputs."""

import json
from concurrent.futures import Future
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from box_predictions import make_card, make_prediction
from image_datasets import make_config, make_image, write_files
from pycocotools.coco import COCO

from pixelrail.cli.inference import predict
from pixelrail.data.annotations.boxes import BoxAnnotation
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.detection import TASK
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.errors import UsageError
from pixelrail.serving.batch.job import BatchJob
from pixelrail.serving.batch.predictor import BatchPredictor

CLASSES = ("cat", 'big "dög"')
DETECTIONS = [((2, 4, 20, 30.5), 0.9, 1), ((30, 8, 64, 48), 0.5, 0)]
NAMES = ("0.jpg", "1.jpg", "2.v1.jpg", "sub/1.jpg")  # the first has no detection
OUTPUTS = {"coco": "data/predictions.json", "yolo": "data/labels"}


class ConstructedModel:
    card, version, variant = make_card(CLASSES), 1, "float32"

    def __init__(self, *_, **__):
        self.submitted = []

    def submit(self, path):
        self.submitted.append(path)
        future = Future()
        future.set_result(make_prediction([] if path.endswith("0.jpg") else DETECTIONS, CLASSES))
        return future


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "data/images", {name: make_image(i) for i, name in enumerate(NAMES)})


def run_job(name, *, resume=False, interrupt_after=None, threshold=None):
    model, writer = ConstructedModel(), TASK.predictions.annotation_writers[name]
    predictor = BatchPredictor(
        ["data/images"], annotation_writers=[writer(OUTPUTS[name], CLASSES)], threshold=threshold
    )
    with BatchJob(predictor, model.card, None, None).open_results(model, resume) as results:
        list(islice(results, interrupt_after))
        if interrupt_after:
            raise InterruptedError
    return model.submitted


@pytest.mark.parametrize("name", OUTPUTS)
def test_resumed_job_writes_annotations_that_readers_accept(name, tmp_path):
    with pytest.raises(InterruptedError):
        run_job(name, interrupt_after=2)
    assert len(run_job(name, resume=True)) == 2
    source = open_source(make_config(tmp_path / "data"), list_target_formats())
    rows = sorted(source.read_rows(), key=lambda row: row.image)
    assert [row.image for row in rows] == [f"{tmp_path}/data/images/{each}" for each in NAMES]
    negative, *others = (BoxAnnotation.from_json(row.annotation) for row in rows)
    assert negative.boxes == ()
    for annotation in others:
        boxes = sorted(annotation.boxes, key=lambda box: box.x1)
        corners = np.array([box[1:5] for box in boxes])
        corners = corners * (64, 48, 64, 48) if annotation.is_normalized else corners
        assert corners == pytest.approx(np.array([box for box, *_ in DETECTIONS]), abs=1e-3)
        assert [box.label for box in boxes] == [CLASSES[1], CLASSES[0]]


def test_coco_file_loads_in_pycocotools_and_is_replaced():
    run_job("coco")
    run_job("coco", threshold=0.6)
    dataset = COCO(OUTPUTS["coco"])
    results = dataset.loadRes(json.loads(Path(OUTPUTS["coco"]).read_text())["annotations"])
    assert [each["bbox"] for each in results.anns.values()] == [[2, 4, 18, 26.5]] * 3
    assert dataset.imgs[4]["file_name"] == "images/sub/1.jpg"


@pytest.mark.parametrize(
    ("name", "path"),
    [("coco", OUTPUTS["coco"]), ("yolo", "data/labels/1.txt"), ("yolo", "data/labels/classes.txt")],
)
def test_writer_replaces_own_files_but_not_those_of_user(name, path):
    run_job(name)
    run_job(name, threshold=0.6)
    Path(path).write_text("corrected")
    with pytest.raises(UsageError, match=Path(path).name):
        run_job(name)
    assert Path(path).read_text() == "corrected"


def test_yolo_writer_rejects_images_with_one_stem():
    Path("data/images/1.png").write_bytes(make_image(9))
    with pytest.raises(UsageError, match=r"both need data/labels/1\.txt"):
        run_job("yolo")


def test_predict_writes_every_output_at_threshold(monkeypatch):
    monkeypatch.setattr("pixelrail.serving.Model", ConstructedModel)
    monkeypatch.setattr(
        predict, "select_version", lambda *_: SimpleNamespace(card=make_card(CLASSES))
    )
    options = "--coco c.json --yolo labels --overlays drawn --parquet t.pq --json --threshold .6"
    context = predict.predict_images.make_context("predict", f"out data/images {options}".split())
    del context.params["verbose"]
    # The command's wrapper would redirect this process's file descriptors.
    run_command, printed = predict.predict_images.callback.__wrapped__, []
    terminal = SimpleNamespace(print_json=printed.append)
    with pytest.raises(UsageError, match="from 0 to 1"):
        run_command(terminal, **context.params | {"threshold": 60})
    assert run_command(terminal, **context.params) == 0
    last = printed[-1]
    assert (last["labels"], last["overlay"]) == ([CLASSES[1]], "drawn/sub/1.overlay.png")
    assert pq.read_table("t.pq")["count"].to_pylist() == [0, 1, 1, 1]
    assert Path("labels/sub/1.txt").read_text() == "1 0.171875 0.359375 0.281250 0.552083\n"
    assert len(COCO("c.json").anns) == 3
