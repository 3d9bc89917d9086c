import shutil

import pytest
from history_builder import IMAGES, HistoryBuilder
from ml_metadata import MetadataStore

from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.metadata.lineage import find_image_usages, trace_lineage
from pixelrail.pipeline.operations.promote import promote_held_model
from pixelrail.pipeline.operations.rollback import roll_back_version
from pixelrail.schema.errors import PixelrailError, UsageError


@pytest.fixture
def builder(tmp_path):
    return HistoryBuilder(tmp_path / "out")


def test_trace_lineage_attributes_cached_node_to_original_run(builder):
    refused = builder.add_run("refused", name="strict")
    builder.add_run(cached=refused, name="lenient")
    builder.add_run("unchanged", cached=refused)

    lineage = trace_lineage(builder.open_history())

    assert (lineage.version, lineage.run, lineage.trained_in) == (1, "lenient", "strict")
    assert [(step.node, step.run) for step in lineage.steps] == [
        ("Evaluator", "lenient"),
        ("Trainer", "strict"),
        ("PhotoIntake", "strict"),
        ("ExampleGen", "strict"),
    ]
    assert [image.name for image in lineage.images] == ["cat/1.jpg", "dog/2.jpg"]


def test_trace_lineage_follows_rollback_and_promotion(builder):
    builder.add_run(name="first", config={"train": {"seed": 1}})
    builder.add_run(name="second")
    roll_back_version(builder.open_history())
    builder.add_run("held", name="third")
    promote_held_model(builder.open_history())
    shutil.rmtree(builder.output_directory.serving)  # lineage must come from ML Metadata

    rollback, promotion = (
        trace_lineage(builder.open_history(), 3),
        trace_lineage(builder.open_history(), 4),
    )

    assert [(r.version, r.action) for r in rollback.releases] == [(3, "rollback"), (1, "push")]
    assert (rollback.trained_in, rollback.config["train"]["seed"]) == ("first", 1)
    assert (promotion.releases[0].action, promotion.trained_in) == ("promote", "third")


def test_trace_lineage_handles_run_killed_after_push(builder):
    builder.add_run(name="killed")
    builder.save_run("killed", "running", locked=True)
    assert [step.run for step in trace_lineage(builder.open_history()).steps] == ["killed"] * 4


def test_trace_lineage_handles_moved_directory(builder, tmp_path):
    builder.add_run()
    moved = shutil.move(builder.output_directory.root.path, tmp_path / "moved")
    lineage = trace_lineage(History.open(moved))
    assert len(lineage.steps) == 4
    assert lineage.image_list == f"{moved}/artifacts/Trainer/model/1/photos.jsonl"


def test_trace_lineage_rejects_unknown_version(builder):
    builder.add_run()
    with pytest.raises(UsageError, match=r"no version 9\. Recorded versions: 1"):
        trace_lineage(builder.open_history(), 9)


def test_find_image_usages_lists_versions_trained_on_image(builder):
    builder.add_run()
    builder.add_run(images=IMAGES[1:])
    roll_back_version(builder.open_history())
    builder.add_run("refused")
    versions = [
        [usage.version for usage in find_image_usages(builder.open_history(), image.id)]
        for image in IMAGES
    ]
    assert versions == [[1, 3], [1, 2, 3], []]


def test_find_image_usages_rejects_missing_image_list(builder):
    builder.add_run()
    shutil.rmtree(builder.output_directory.artifacts)
    with pytest.raises(PixelrailError, match=r"photos\.jsonl, the model's image list, is missing"):
        find_image_usages(builder.open_history(), IMAGES[0].id)


def test_trace_lineage_query_count_is_independent_of_run_count(builder, monkeypatch):
    def count_queries():
        calls = []
        with monkeypatch.context() as patch:
            call = MetadataStore._call
            patch.setattr(MetadataStore, "_call", lambda *args: calls.append(call(*args)))
            trace_lineage(builder.open_history())
        return len(calls)

    served = builder.add_run()
    initial_count = count_queries()
    for _ in range(30):
        builder.add_run("unchanged", cached=served)
    assert count_queries() == initial_count
