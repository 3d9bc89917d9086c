"""How annotation files compete with other layouts, and what holds for every format."""

import copy
import json
import os
import random

import pytest
from annotation_files import (
    audit_dataset,
    make_coco,
    make_labelme,
    make_square,
    make_voc,
    open_dataset,
    read_boxes,
    read_rows,
    write_dataset,
)
from image_datasets import encode_image, make_image, make_mask
from upath import UPath

from pixelrail.schema.errors import DataRejectedError, TaskMismatchError

XML = make_voc(("cat", 1, 1, 9, 9))
DATASETS = [
    {"x.json": json.dumps(make_coco([{"bbox": [0, 0, 9, 9]}]))},
    {"a.json": json.dumps(make_labelme(("cat", "rectangle", [[0, 0], [9, 9]])))},
    {"a.xml": XML},
    {"a.txt": "0 0.5 0.5 0.1 0.1", "classes.txt": "cat"},
    {"x.csv": "path,label,x1,y1,x2,y2\na.jpg,cat,0,0,9,9"},
]


@pytest.mark.parametrize("files", DATASETS)
def test_fingerprint_covers_annotation_files(tmp_path, files):
    before = open_dataset(write_dataset(tmp_path, files)).compute_fingerprint()
    assert open_dataset(tmp_path).compute_fingerprint() == before
    write_dataset(tmp_path, {name: text.replace('cat"', 'owl"') for name, text in files.items()})
    write_dataset(
        tmp_path, {n: t.replace("cat", "owl") for n, t in files.items() if n[-4:] != "json"}
    )
    assert open_dataset(tmp_path).compute_fingerprint() != before


@pytest.mark.parametrize("files", DATASETS)
def test_reader_opens_bucket_and_applies_exclusion(tmp_path, files):
    root = write_dataset(UPath(f"memory://{tmp_path.name}/set"), files)
    assert read_boxes(root)[0][0] == "cat"
    assert read_rows(root, data={"exclude": ["a.jpg"]}) == {}


def test_reader_never_reads_export_as_class_directories(tmp_path):
    write_dataset(tmp_path, {"xml/a.xml": XML}, ["images/a.jpg", "previews/a.jpg"])
    assert open_dataset(tmp_path).targets.task_name == "detect"
    with pytest.raises(TaskMismatchError, match="has boxes, and no labels"):
        open_dataset(tmp_path, task="classify")


def test_reader_asks_for_task_if_few_class_images_have_boxes(tmp_path):
    write_dataset(tmp_path, {"cat/a.xml": XML}, ["cat/a.jpg", "cat/b.jpg", "dog/c.jpg"])
    with pytest.raises(DataRejectedError, match="2 ways: `task: detect` reads Pascal VOC"):
        open_dataset(tmp_path)
    assert read_rows(tmp_path, task="classify")["dog/c.jpg"].annotation == "dog"


def test_reader_ignores_other_sidecar_files(tmp_path):
    files = {"cat/a.json": {"iso": 100}, "cat/a.txt": "1 cat", "dog/b.xml": "<a/>", "dog/b.txt": ""}
    write_dataset(tmp_path, files, ["cat/a.jpg", "dog/b.jpg"])
    assert open_dataset(tmp_path).targets.task_name == "classify"


def test_reader_selects_format_with_most_images(tmp_path):
    files = {"a.xml": XML, "a.txt": "7 .5 .5 .1 .1", "b.txt": ""}
    assert read_boxes(write_dataset(tmp_path, files, ["a.jpg", "b.jpg"]))[0][0] == "7"


def corrupt_document(document, generator):
    """Replace one randomly chosen value."""
    parent = document = copy.deepcopy(document)
    while True:
        key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and generator.random() < 0.85):
            parent[key] = generator.choice(
                [None, "", "\ud800", -1, 1e8, 10**400, [], [[]], {"a": 1}]
            )
            return document
        parent = parent[key]


RLE = {"segmentation": {"size": [48, 64], "counts": [72, 3000]}}
RESULT = {"from_name": "a", "type": "polygonlabels", "original_width": 64, "original_height": 48}
RESULT |= {"value": {"points": make_square(1, 1), "polygonlabels": ["a"]}}


@pytest.mark.parametrize(
    "document",
    [
        make_coco([RLE, {"bbox": [1, 1, 4, 4], "segmentation": [[1, 1, 5, 1, 5, 5]]}]),
        make_labelme(
            ("a", "polygon", make_square(1, 1)), ("b", "mask", [[1, 1]] * 2, {"mask": ""})
        ),
        [{"data": {"image": "a.jpg"}, "annotations": [{"result": [RESULT]}]}],
    ],
)
def test_reader_raises_only_data_errors_for_corrupt_json(tmp_path, document):
    generator, rejections = random.Random(0), []
    for _ in range(25):
        write_dataset(tmp_path, {"a.json": corrupt_document(document, generator)})
        try:
            rejections.append(audit_dataset(tmp_path).model_dump_json())
        except DataRejectedError as error:
            rejections.append(str(error))
    assert any("file a.json" in text for text in rejections)


def test_audit_groups_roboflow_copies_with_different_classes(tmp_path):
    files = {}
    for index in range(12):
        name = f"{index // 2}_jpg.rf.{index:08d}"
        files |= {f"{name}.jpg": make_image(index), f"{name}.txt": f"{index % 2} .5 .5 .4 .4"}
    findings = audit_dataset(write_dataset(tmp_path, files, ())).findings
    groups = [
        {name[0] for name in each.files} for each in findings if each.kind == "near_duplicate"
    ]
    assert sorted(map(sorted, groups)) == [[digit] for digit in "012345"]


def test_reader_prefers_jpeg_masks_to_boxes(tmp_path):
    files = {"labels/a.txt": "0 .5 .5 .1 .1", "masks/a.jpg": encode_image(make_mask(0))}
    rows = read_rows(write_dataset(tmp_path, files, ["images/a.jpg"]))
    assert rows["images/a.jpg"].annotation == f"{tmp_path}/masks/a.jpg"


def test_reader_prefers_polygons_to_jpeg_masks(tmp_path):
    files = {"labels/a.txt": "0 0 0 .5 0 .5 .5", "masks/a.jpg": encode_image(make_mask(0))}
    rows = read_rows(write_dataset(tmp_path, files, ["images/a.jpg"]))
    assert rows["images/a.jpg"].annotation.startswith("regions:")


@pytest.mark.parametrize(
    "predictions",
    [
        {"x.json": make_coco([{"bbox": [0, 0, 9, 9], "score": 0.4}], ["a.jpg", "b.jpg"])},
        {"x.csv": "path,label,x1,y1,x2,y2,score\na.jpg,cat,0,0,9,9,0.4\nb.jpg,cat,0,0,9,9,1"},
    ],
)
def test_reader_prefers_ground_truth_to_predictions_in_another_format(tmp_path, predictions):
    assert read_boxes(write_dataset(tmp_path, predictions, ["a.jpg", "b.jpg"]))[0][0] == "cat"
    write_dataset(tmp_path, {"a.txt": "7 .5 .5 .1 .1"})
    assert read_boxes(tmp_path, task="detect")[0][0] == "7"


def test_reader_lists_directory_once_for_many_annotation_files(tmp_path, monkeypatch):
    names = [f"images/{index}.jpg" for index in range(20)]
    files = {
        f"labels/{i}.json": make_coco([{"bbox": [0, 0, 9, 9]}], [f"{i}.jpg"]) for i in range(20)
    }
    write_dataset(tmp_path, files, names)
    scanned, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scanned.append(path) or scandir(path))
    assert {name for name, row in read_rows(tmp_path).items() if row.annotation} == set(names)
    assert scanned.count(tmp_path / "images") == 1
