"""The review page, in Chromium."""

import json

import pytest
from image_datasets import draw_scene
from review_inputs import make_card, make_record

from pixelrail.data.images.visualization import encode_thumbnail
from pixelrail.modules.review.task_review import LabelEdit, LabelIssue
from pixelrail.pipeline.review import page as review_page
from pixelrail.schema.records.corrections import Correction, LabelPart, read_corrections

CLASSES = ('</script><img src=x onerror="document.title=1">', "<!--<script>$data", "__proto__")
PARTS = [LabelPart(label=name) for name in CLASSES]
PREVIEW = encode_thumbnail(draw_scene(0))


def make_entries(count, parts, edits):
    fields = {"score": 1, "kind": "wrong_class", "label": CLASSES[0], "suggested": CLASSES[1]}
    images = [make_record(i, "", name=f"<b>{i}</b>{CLASSES[0]}.jpg") for i in range(count)]
    issues = (LabelIssue(id=image.id, edits=edits, **fields) for image in images)
    return [
        review_page.PageEntry(i, parts, j, PREVIEW) for i, j in zip(images, issues, strict=True)
    ]


@pytest.fixture
def review_by_keys(browser, tmp_path):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))

    def run_review(task, entries, keys, earlier=()):
        text, _ = review_page.render_page(entries, make_card(task, CLASSES), earlier)
        (path := tmp_path / "review.html").write_text(text, "utf-8")
        page.goto(path.as_uri())
        assert page.text_content("#name") == entries[0].image.name
        assert page.text_content("#label") == CLASSES[0]
        assert page.evaluate("document.images[0].naturalWidth") == 64
        for key in keys:
            page.reload() if key == "F5" else page.keyboard.press(key)
        with page.expect_download() as download:
            page.keyboard.press("d")
        assert page.title() == "Label review" and page.locator("img, b").count() == 1
        return read_corrections([str(download.value.path())], task)

    yield run_review
    page.close()
    assert not errors


def test_page_downloads_class_decisions_after_earlier_corrections(review_by_keys):
    edits = [
        LabelEdit(text=p.label, score=1, remove=PARTS[0], add=p, is_suggested=p is PARTS[1])
        for p in PARTS[1:]
    ]
    earlier = Correction(id="f" * 64, name="a.jpg", split="eval", old=(PARTS[0],), new=None)
    keys = ["a", "k", "F5", "x", "2", "c", "End", "Enter", "a", "ArrowLeft", "u"]
    entries = review_by_keys("classify", make_entries(7, PARTS[:1], edits), keys, [earlier])
    assert entries[0] == earlier and [int(each.id, 16) for each in entries[1:]] == [0, 1, 2, 3, 4]
    expected = [(PARTS[1],), (PARTS[0],), None, (PARTS[2],), (PARTS[2],)]
    assert [each.new for each in entries[1:]] == expected


def test_page_toggles_each_box_edit(review_by_keys):
    first, second, added = (LabelPart(label=CLASSES[0], box=(0, 0, x, 1)) for x in (1e-7, 0.2, 1))
    edits = [
        LabelEdit(text="add", score=1, add=added),
        LabelEdit(text="remove", score=0.1, remove=second, is_suggested=False),
    ]
    entries = make_entries(2, [first, second], edits)
    corrections = review_by_keys("detect", entries, ["a", "1", "2", "1"])
    assert [each.new for each in corrections] == [(first, second, added), (first,)]


def test_render_page_stops_at_the_size_limit(monkeypatch):
    monkeypatch.setattr(review_page, "MAX_ENTRY_BYTES", 50_000)
    entries = make_entries(500, PARTS, [])
    text, count = review_page.render_page(entries, make_card("segment", CLASSES), [])
    assert 0 < count < 500 and len(text) < 70_000
    assert json.dumps(entries[count].image.id) not in text
