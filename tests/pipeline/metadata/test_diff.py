from dataclasses import replace

from history_builder import IMAGES, HistoryBuilder, make_scores

from pixelrail.pipeline.metadata.diff import compare_runs, get_changed_settings
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.evaluation import Comparison


def to_tuples(changes):
    return [(change.name, change.a, change.b) for change in changes]


def test_compare_runs_reports_settings_images_code_and_metrics(tmp_path):
    builder = HistoryBuilder(tmp_path)
    a = builder.add_run()
    images = (
        replace(IMAGES[0], name="renamed.jpg", split="test"),
        replace(IMAGES[1], name="fox/2.jpg", label="fox"),
        ImageRecord(id="d" * 64, name="fox/4.jpg", label="fox", split="train"),
    )
    overall = Comparison(candidate=make_scores((("cat", "cat", 5), ("fox", "cat", 5))))
    b = builder.add_run(config={"train": {"seed": 7}}, images=images, verdict={"overall": overall})
    b = b.model_copy(update={"code": "beef", "libraries": {"keras": "3.15.2"}})

    diff = compare_runs(builder.output_directory, a, b)

    assert to_tuples(diff.settings) == [("train.seed", 0, 7)]
    assert (diff.images.added, diff.images.removed) == (("fox/4.jpg",), ("dog/3.jpg",))
    assert to_tuples(diff.images.relabeled) == [("fox/2.jpg", "dog", "fox")]
    assert to_tuples(diff.images.moved) == [("renamed.jpg", "train", "test")]
    assert to_tuples([diff.code, *diff.libraries]) == [
        ("code", "c0de", "beef"),
        ("keras", "3.15.1", "3.15.2"),
    ]
    assert to_tuples(diff.metrics) == [("accuracy", 0.8, 0.5)]
    assert to_tuples(diff.by_class) == [("cat", 0.9, 1), ("dog", 0.7, None), ("fox", None, 0)]


def test_compare_runs_omits_images_without_image_list(tmp_path):
    builder = HistoryBuilder(tmp_path)
    diff = compare_runs(
        builder.output_directory, builder.add_run(), builder.save_run("early", "failed")
    )
    assert diff.images is None
    assert to_tuples(diff.metrics) == [("accuracy", 0.8, None)]


def test_get_changed_settings_omits_defaults(tmp_path):
    run = HistoryBuilder(tmp_path).save_run("any", "failed", {"model": {"finetune": True}})
    assert get_changed_settings(run.config) == {"data.path": "images", "model.finetune": "true"}
