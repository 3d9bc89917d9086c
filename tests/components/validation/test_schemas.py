import pytest
import tensorflow_data_validation as tfdv
from google.protobuf import text_format
from image_datasets import make_config
from image_statistics import make_statistics
from upath import UPath

from pixelrail.components.validation.schemas import list_schema_violations, load_pinned_schema
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.schema.errors import UsageError


def list_violations(tmp_path, test, train=None, task="classify", pinned=None):
    train, root = train or make_statistics(), UPath(tmp_path)
    schema = pinned or tfdv.infer_schema(train)
    for split, statistics in {"train": train, "eval": train, "test": test}.items():
        write_atomically(root / f"Split-{split}/FeatureStats.pb", statistics.SerializeToString())
        anomalies = tfdv.validate_statistics(statistics, schema)
        write_atomically(root / f"Split-{split}/SchemaDiff.pb", anomalies.SerializeToString())
    return list_schema_violations(root, root, task, pinned and "mine.pbtxt")


def test_list_schema_violations_names_label_missing_from_train(tmp_path):
    (reason,) = list_violations(tmp_path, make_statistics(label=["cat", "cat", "dog", "yak"]))
    assert "test has a label that train lacks" in reason and "yak" in reason


def test_list_schema_violations_names_curated_schema_feature(tmp_path):
    (reason,) = list_violations(tmp_path, make_statistics(brightness=[0.1, 0.2, 0.3, 200.0]))
    assert "In test, `brightness` violates the curated schema" in reason


def test_list_schema_violations_requires_label_only_for_classification(tmp_path):
    unlabeled = make_statistics(label=None)
    assert list_violations(tmp_path, unlabeled, unlabeled, "segment") == []
    assert "`label` violates" in list_violations(tmp_path, unlabeled, unlabeled, "classify")[0]


def test_load_pinned_schema_adds_only_configured_classes(tmp_path):
    file = tmp_path / "mine.pbtxt"
    file.write_text(text_format.MessageToString(tfdv.infer_schema(make_statistics())))
    with_new_class = make_statistics(label=["cat", "dog", "yak", "yak"])

    def list_pinned_violations(**data):
        pinned = load_pinned_schema(make_config("data", data={"schema": str(file), **data}).data)
        return list_violations(tmp_path, with_new_class, with_new_class, pinned=pinned)

    assert "`label` violates mine.pbtxt" in list_pinned_violations()[0]
    assert list_pinned_violations(classes=["cat", "dog", "yak"]) == []


@pytest.mark.parametrize("content", [None, b"feature { nmae: 1 }", b"\xff"])
def test_load_pinned_schema_raises_usage_error_for_unreadable_file(tmp_path, content):
    if content:
        (tmp_path / "mine.pbtxt").write_bytes(content)
    with pytest.raises(UsageError, match=r"data\.schema: .*mine\.pbtxt"):
        load_pinned_schema(make_config("data", data={"schema": str(tmp_path / "mine.pbtxt")}).data)
