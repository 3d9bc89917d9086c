import csv
import json

import pytest
from PIL import Image

from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import DataRejectedError

NAMES = ("cat", "dog", "fox")
LABELS = [[name for bit, name in enumerate(NAMES) if index >> bit & 1] for index in range(8)]


@pytest.fixture
def write_table(tmp_path):
    def write_table(header, rows, name="labels.csv"):
        with open(tmp_path / name, "w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([header, *((f"{i}.png", *cells) for i, *cells in rows)])
        for index, *_ in rows:
            Image.new("L", (4, 4)).save(tmp_path / f"{index}.png")
        return tmp_path / name

    return write_table


@pytest.fixture
def write_cells(write_table):
    return lambda cells: write_table(("path", "labels"), list(enumerate(cells)))


def read_labels(path, *settings):
    source = open_source(load_config(path, settings), list_target_formats())
    annotations = [row.annotation for row in source.read_rows()]
    if source.targets.task_name == "multilabel":
        return [text and json.loads(text) for text in annotations]
    return annotations


@pytest.mark.parametrize("settings", [(), ("task=multilabel",)])
@pytest.mark.parametrize(
    "format_cell", [*(each.join for each in (",", ", ", ";", "|", " ")), json.dumps, repr]
)
def test_open_source_reads_lists_in_one_cell(write_cells, format_cell, settings):
    assert read_labels(write_cells(map(format_cell, LABELS)), *settings) == LABELS


@pytest.mark.parametrize("settings", [(), ("task=multilabel",)])
@pytest.mark.parametrize("values", [(0, 1), ("", 1), ("FALSE", "TRUE"), (0.0, 1.0), (-1, 1)])
def test_open_source_reads_a_column_per_label(write_table, values, settings):
    rows = [(i, *(values[name in each] for name in NAMES)) for i, each in enumerate(LABELS)]
    assert read_labels(write_table(("Filenames", *NAMES), rows), *settings) == LABELS


@pytest.mark.parametrize("settings", [(), ("task=multilabel",)])
def test_open_source_reads_a_row_per_label_without_splitting_names(write_table, settings):
    expected = [[f"{name}, large" for name in each] for each in LABELS]
    rows = [(i, name) for i, each in enumerate(expected) for name in each or [""]]
    assert read_labels(write_table(("path", "label"), rows), *settings) == expected


def test_open_source_keeps_slices_beside_label_columns(write_table):
    rows = [(i, i % 2, i // 2 % 2, "ns"[i // 4]) for i in range(8)]
    path = write_table(("path", "sea, calm", "y", "site"), rows)
    expected = [[], ["sea, calm"], ["y"], ["sea, calm", "y"]] * 2
    assert read_labels(path, "task=multilabel") == expected


@pytest.mark.parametrize("settings", [(), ("task=multilabel",)])
@pytest.mark.parametrize("cells", [[0, -1, 1, -1] * 2, [0, "#N/A", *[0, 1] * 3]])
def test_open_source_rejects_label_column_with_other_values(write_table, cells, settings):
    rows = [(i, i % 2, i // 4, cell) for i, cell in enumerate(cells)]
    with pytest.raises(DataRejectedError, match=f"line 3: `fox` is `{cells[1]}`"):
        read_labels(write_table(("path", *NAMES), rows), *settings)


def test_open_source_joins_unquoted_lists(write_table):
    path = write_table(("path", "labels"), [(i, *each) for i, each in enumerate(LABELS)])
    assert read_labels(path, "task=multilabel") == LABELS


def test_open_source_omits_labels_with_zero_confidence(write_table):
    rows = [(i, name, int(name in each)) for i, each in enumerate(LABELS) for name in NAMES]
    assert (
        read_labels(write_table(("path", "label", "Confidence"), rows), "task=multilabel") == LABELS
    )


def test_open_source_decides_once_for_all_manifests(write_table, tmp_path):
    write_table(("path", "labels"), list(enumerate(map(";".join, LABELS))), "train.csv")
    write_table(("path", "labels"), [(8, "cat"), (9, "")], "val.csv")
    assert read_labels(tmp_path) == [*LABELS, ["cat"], []]


def test_open_source_does_not_take_unannotated_samples_for_negatives(write_table):
    rows = [(0, "cat;dog", "[]"), (1, "", '["cat"]'), (2, "[]", "[]")]
    path = write_table(("path", "labels", "suggested"), rows)
    assert read_labels(path, "task=multilabel") == [["cat", "dog"], None, []]


def test_open_source_keeps_other_separators_inside_labels(write_cells):
    cells = ["bolt, M6", "sea lion", "sea", "bolt, M6;sea", "sea lion;sea"]
    assert read_labels(write_cells(cells)) == [sorted(cell.split(";")) for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "hen"],
        ["baseball", "bat", "baseball bat", "hot dog", "ice cream"],
        ["red shirt", "red hat", "blue shirt", "blue hat"],
        ["cat", "dog", "[other]"],
    ],
)
def test_open_source_keeps_class_names_that_contain_separators(write_cells, cells):
    assert read_labels(write_cells(cells)) == cells


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["Paris, Texas", "Paris", "Texas", "Rome"], ["Paris", "Texas"]),
        (["bolt, M6", "bolt, M8", "nut, M6"], ["M6", "bolt"]),
        (["dog;collar", "dog", "cat"], ["collar", "dog"]),
        (["cat dog", "cat", "dog"], ["cat", "dog"]),
        (
            ["clear land", "cloudy", "clear land water", "haze land", "haze water"],
            ["clear", "land"],
        ),
    ],
)
def test_open_source_rejects_ambiguous_cells_until_task_is_set(write_cells, cells, labels):
    path = write_cells(cells)
    with pytest.raises(DataRejectedError, match=r"line 2.*task: multilabel.*task: classify"):
        read_labels(path)
    assert read_labels(path, "task=classify") == cells
    assert read_labels(path, "task=multilabel")[0] == labels


def test_open_source_does_not_change_task_for_a_rare_list(write_cells):
    with pytest.raises(DataRejectedError, match=r"line 62.*1 of 61 rows.*task: multilabel"):
        read_labels(write_cells(["cat", "dog"] * 30 + ["cat,dog"]))


@pytest.mark.parametrize(
    "cells",
    [
        *(["cat", "dog", f"cat{separator}dog"] for separator in (",", ", ", ";", "|")),
        ["['cat']", "['cat', 'dog']"],
        ["[1]", "[2]", "[1, 2]"],
        ["cat", '{"choices":["cat","dog"]}'],
        ["a;b", "a;c", "b;c"],
    ],
)
def test_open_source_rejects_lists_as_classes_unless_listed(write_cells, cells):
    path = write_cells(cells)
    with pytest.raises(DataRejectedError, match=r"task: multilabel.*data\.classes"):
        read_labels(path, "task=classify")
    assert read_labels(path, f"data.classes={json.dumps(cells)}") == cells


def test_open_source_splits_at_spaces_as_data_classes_declares(write_cells):
    path, task = write_cells(["sea lion", "sea turtle", "crab"]), "task=multilabel"
    with pytest.raises(DataRejectedError, match="`sea lion` may be one label or several"):
        read_labels(path, task)
    assert read_labels(path, task, "data.classes=[sea lion, sea turtle, crab]")[0] == ["sea lion"]
    assert read_labels(path, task, "data.classes=[sea, lion, turtle, crab]")[0] == ["lion", "sea"]


def test_open_source_skips_header_row_of_merged_cells(write_table):
    rows = [(i, *(int(name in each) for name in NAMES)) for i, each in enumerate(LABELS)]
    path = write_table(("Filenames", *NAMES), rows)
    path.write_text("Image,Animals,,\n" + path.read_text("utf-8-sig"))
    assert read_labels(path) == LABELS
