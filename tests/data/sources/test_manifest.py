import contextlib
import csv
import io
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from upath import UPath

from pixelrail.data.sources.discovery import prefer_task
from pixelrail.data.sources.manifest import read_manifest
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.errors import DataRejectedError

MANIFEST = "path,label,split,site\nimg/a.jpg,007,train,NA\nimg/b.jpg,=1+1,val,<b>\n"
DIRECTORY = "memory://manifests"
deterministic = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def parse_manifest(content, task="auto"):
    path = f"{DIRECTORY}/m.csv"
    UPath(path).write_bytes(content.encode() if isinstance(content, str) else content)
    targets, rows = read_manifest(path, prefer_task(list_target_formats(), task))
    return targets.task_name, rows


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeff" + MANIFEST,
        MANIFEST.replace(",", ";"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace(",", " , "),
        MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace("\n", "\r"),
        MANIFEST.replace("\n", "\n\n,,,\n"),
        MANIFEST.replace("\n", ",,\n"),
        MANIFEST.replace("/", "\\"),
        MANIFEST.replace("img/", "./img/"),
        MANIFEST.replace("path,label,split,site", " Image Path ,CLASS,Split,Site"),
        MANIFEST.replace("007", '"007"').replace("val", "Validation"),
        "Parts, photographed in May\n\n" + MANIFEST,
        "sep=;\n" + MANIFEST.replace(",", ";"),
        MANIFEST.replace("NA\n", "NA\npath,label,split,site\n"),
        ",site,split,label,path\n0,NA,train,007,img/a.jpg\n1,<b>,val,=1+1,img/b.jpg",
    ],
)
def test_read_manifest_accepts_dialect_variants(text):
    task, rows = parse_manifest(text)
    assert task == "classify"
    assert [(row.image, row.annotation, row.split, row.slices) for row in rows] == [
        (f"{DIRECTORY}/img/a.jpg", "007", "train", {"site": "NA"}),
        (f"{DIRECTORY}/img/b.jpg", "=1+1", "eval", {"site": "<b>"}),
    ]


def test_read_manifest_reports_physical_line_numbers():
    _, rows = parse_manifest('Title\npath,label,note\n\na.jpg,x,"two\nlines"\nb.jpg,y\n')
    assert [row.line for row in rows] == [4, 6]


def test_read_manifest_prefers_mask_column_unless_task_is_set():
    text = "path,label,mask,group\na.jpg,pug,..\\m\\a.png,p1\n"
    task, (row,) = parse_manifest(text)
    assert (task, row.annotation, row.group) == ("segment", "memory://m/a.png", "p1")
    task, (row,) = parse_manifest(text, "classify")
    assert (task, row.annotation) == ("classify", "pug")


def test_read_manifest_keeps_absolute_paths_and_urls():
    _, rows = parse_manifest("path,label\n/images/a.jpg,x\nmemory://other/b.jpg,y\n")
    assert [row.image for row in rows] == ["/images/a.jpg", "memory://other/b.jpg"]


def test_read_manifest_resolves_nfc_path_to_nfd_file(tmp_path):
    stored = tmp_path / unicodedata.normalize("NFD", "é.jpg")
    stored.touch()
    (tmp_path / "m.csv").write_text(unicodedata.normalize("NFC", "path,label\né.jpg,x"), "utf-8")
    assert read_manifest(str(tmp_path / "m.csv"), list_target_formats())[1][0].image == str(stored)


@pytest.mark.parametrize(
    ("row", "cause"),
    [(",cat", "no path"), ("a.jpg,cat,black", "more cells"), ("a.jpg,cat\0", "control")],
)
def test_read_manifest_sets_error_on_invalid_row(row, cause):
    (parsed,) = parse_manifest(f"path,label\n{row}\n")[1]
    assert cause in str(parsed.error)
    assert (parsed.line, parsed.annotation) == (2, None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a.jpg,cat\n", "None names image files"),
        ("path,label,Label\n", "two columns are `label`"),
        ("path,label,split\na.jpg,x,train\nb.jpg,x,trian\n", "line 3: `trian` is not a split"),
        ('path,label\na.jpg,"cat\nb.jpg,dog\n', "line 2: a quote"),
        ('path,label,note\na.jpg,cat,"big\nb.jpg,dog,\nc.jpg,dog,small\n', "line 2: a quote"),
        ("path,label\na.jpg,café\n".encode("cp1252"), "line 2, is not UTF-8"),
        (MANIFEST.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_read_manifest_rejects_malformed_file(content, message):
    with pytest.raises(DataRejectedError, match=message):
        parse_manifest(content)


cell_values = st.text(
    st.characters(categories=("L", "N", "P", "S"), exclude_characters="\\"), min_size=1
)


@deterministic
@given(
    st.lists(st.tuples(cell_values, cell_values, cell_values)),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_read_manifest_round_trips_csv_writer_output(cells, delimiter, quote_all):
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    table = [(f"{name}.jpg", label, site) for name, label, site in cells]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        [("path", "label", "site"), *table]
    )
    _, rows = parse_manifest(text.getvalue())
    assert [(row.name, row.annotation, row.slices["site"]) for row in rows] == table


@deterministic
@given(
    st.integers(0, len(MANIFEST)), st.integers(0, 9), st.text('",;\t\r\n\0\\ a\u2028') | st.binary()
)
def test_read_manifest_parses_or_rejects_corrupt_input(offset, deleted_count, insert):
    insert = insert.encode() if isinstance(insert, str) else insert
    with contextlib.suppress(DataRejectedError):
        _, rows = parse_manifest(
            MANIFEST.encode()[:offset] + insert + MANIFEST.encode()[offset + deleted_count :]
        )
        assert all(row.line > 1 and (row.error or row.image) for row in rows)
