"""The layouts of anomaly data, through the reader and the audit."""

from collections import Counter

import pytest
from image_datasets import encode_image, make_config, make_image, write_files
from PIL import Image

from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.audit.held_out_classes import hold_out_stratum
from pixelrail.data.audit.inspection import validate_row
from pixelrail.data.audit.splits import SplitMember
from pixelrail.data.sources.discovery import open_source
from pixelrail.data.sources.layouts.good_labels import match_verdict
from pixelrail.modules.tasks.anomaly.defect_masks import decode_defect_mask
from pixelrail.modules.tasks.registry import get_task, list_target_formats
from pixelrail.schema.errors import DataRejectedError, UsageError


def write_images(root, counts):
    names = [f"{directory}/{index:03}.jpg" for directory, n in counts.items() for index in range(n)]
    return write_files(root, {name: make_image(seed) for seed, name in enumerate(names)})


def audit_labels(path, task="anomaly", **data):
    """Return the audit, and the image count by label and split."""
    result = audit_data(make_config(path, task=task, data=data), list_target_formats())
    return result.audit, Counter(
        (each.image.label, each.split) for each in result.accepted.values()
    )


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("good", ["OK_front", "MT_Free", "no_defect", "NonDefective", "defect-free", "0.normal"]),
        ("anomalous", ["not_ok", "NotGood", "abnormal", "NG", "def_front", "nok", "Anomaly"]),
        (None, ["hook", "day1", "images", "freezer", "0", "compass"]),
    ],
)
def test_match_verdict_reads_common_names(expected, names):
    assert list(map(match_verdict, names)) == [expected] * len(names)


@pytest.mark.parametrize("directory", [".", "parts"])
def test_audit_treats_plain_directory_as_good(tmp_path, directory):
    audit, counts = audit_labels(write_images(tmp_path, {directory: 40}))
    assert audit.ok and {label for label, _ in counts} == {"good"}


@pytest.mark.parametrize("directory", [".", "good"])
def test_audit_suggests_task_for_one_class(tmp_path, directory):
    try:
        message = str(audit_labels(write_images(tmp_path, {directory: 8}), "auto")[0].rejections)
    except DataRejectedError as error:
        message = str(error)
    assert "--set task=anomaly" in message


def test_audit_divides_defects_between_eval_and_test(tmp_path):
    write_images(tmp_path, {"ok": 40, "hole": 2, "bad": 1})
    audit, counts = audit_labels(tmp_path)
    assert audit.ok
    assert [counts["anomalous", split] for split in ("train", "eval", "test")] == [0, 1, 2]
    assert any("`hole` are `anomalous`" in finding.message for finding in audit.findings)
    assert audit_labels(tmp_path, "auto")[0].task == "classify"


def test_audit_rejects_unclear_directories_until_remedy_is_applied(tmp_path):
    write_images(tmp_path, {"left": 40, "right": 4})
    with pytest.raises(DataRejectedError, match=r"`left`.*`right`.*data\.class_map"):
        audit_labels(tmp_path)
    assert audit_labels(tmp_path, class_map={"left": "good"})[1]["anomalous", "test"] == 2
    assert audit_labels(tmp_path, classes=["good"])[1]["anomalous", "test"] == 0


def test_audit_reads_manifest_labels(tmp_path):
    write_images(tmp_path, {"files": 44})
    lines = (f"files/{index:03}.jpg,{'dent' if index < 4 else 'Normal'}\n" for index in range(44))
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(lines))
    audit, counts = audit_labels(tmp_path / "list.csv")
    assert (audit.ok, counts["anomalous", "eval"] + counts["anomalous", "test"]) == (True, 4)


def test_audit_detects_mvtec_layout_and_pairs_its_masks(tmp_path):
    write_images(tmp_path, {"train/good": 30, "test/good": 4, "test/cut": 3, "test/hole": 3})
    for kind, left in (("cut", 0), ("hole", 32)):
        mask = Image.new("L", (64, 48))
        mask.paste(255, (left, 0, left + 16, 12))
        content = encode_image(mask, "PNG")
        write_files(tmp_path, {f"ground_truth/{kind}/00{i}_mask.png": content for i in range(3)})
    audit, counts = audit_labels(tmp_path, "auto")
    assert (audit.task, audit.ok, audit.counts.skipped) == ("anomaly", True, 0)
    assert (counts["good", "test"], counts["anomalous", "test"]) == (4, 6)
    config = make_config(tmp_path)
    source = open_source(config, list_target_formats())
    targets = {
        row.name: validate_row(row, source.targets, config.limits).target
        for row in source.read_rows()
    }
    assert targets["test/good/001.jpg"].content is None
    mask = decode_defect_mask(targets["test/hole/001.jpg"].content)
    assert mask[:64, 128:192].all() and mask.sum() == 64 * 64


def test_hold_out_stratum_keeps_groups_and_known_splits():
    members = [
        SplitMember("a", "good", group="mixed"),
        SplitMember("b", "bad", group="mixed"),
        SplitMember("c", "bad", group="pair"),
        SplitMember("d", "bad", group="pair"),
        SplitMember("e", "bad", group="known", known_split="eval"),
    ]
    expected = ["train", "eval", "test", "test", "eval"]
    assert hold_out_stratum(members, ["train"] * 5, "bad") == expected


def test_resolve_preprocessing_rejects_tiles(tmp_path):
    config = make_config(tmp_path, preprocess={"tile": 256})
    with pytest.raises(UsageError, match=r"preprocess\.tile.*preprocess\.resize"):
        get_task("anomaly").targets.resolve_preprocessing(config)


def test_audit_adds_good_images_to_test_split_that_has_only_defects(tmp_path):
    audit, counts = audit_labels(write_images(tmp_path, {"train/good": 70, "test/bad": 3}), "auto")
    assert (audit.ok, counts["anomalous", "test"]) == (True, 3)
    assert counts["good", "test"] >= 3


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["good_or_bad/ok", "good_or_bad/hole"], ["hole", "good"]),
        (["good/day1", "good/day2"], ["good", "good"]),
        (["train", "test/ok", "test/ng"], ["ng", "good", "good"]),
    ],
)
def test_open_source_labels_nested_directories(tmp_path, directories, expected):
    write_images(tmp_path, dict.fromkeys(directories, 1))
    source = open_source(make_config(tmp_path, task="anomaly"), list_target_formats())
    assert [row.annotation for row in source.read_rows()] == expected


def test_audit_rejects_ambiguous_table_of_labels(tmp_path):
    write_images(tmp_path, {"images": 8})
    lines = [f"images/{index:03}.jpg,{index % 2},line{index // 4}" for index in range(8)]
    (tmp_path / "parts.csv").write_text("\n".join(["path,broken,site", *lines]))
    with pytest.raises(DataRejectedError, match=r"parts\.csv.*may each be.*data\.exclude"):
        audit_labels(tmp_path)


def test_audit_ignores_table_without_labels(tmp_path):
    write_images(tmp_path, {"images": 40})
    lines = [f"images/{index:03}.jpg,{index}.5" for index in range(40)]
    (tmp_path / "parts.csv").write_text("\n".join(["path,weight", *lines]))
    assert audit_labels(tmp_path)[0].ok


def test_audit_does_not_report_groups_that_only_the_defects_leave(tmp_path):
    write_images(tmp_path, {"images": 80})
    lines = [f"images/{i:03}.jpg,{'good' if i % 4 else 'bad'},{i // 4}" for i in range(80)]
    (tmp_path / "parts.csv").write_text("\n".join(["path,label,group", *lines]))
    audit, counts = audit_labels(tmp_path)
    assert counts["good", "train"] and not counts["anomalous", "train"]
    assert "split_group" not in {finding.kind for finding in audit.findings}
