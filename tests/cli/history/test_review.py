import csv
import json
import shutil
import subprocess
import sys

import pytest

from pixelrail.data.demo.generator import draw_demo
from pixelrail.modules.review.stored_data import ReviewData
from pixelrail.pipeline.review import review_images, review_labels
from pixelrail.schema.errors import DataRejectedError, UsageError
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.serving import Model

SCRIPT = """import sys
from pixelrail.pipeline.review import review_labels
review_labels(sys.argv[1]).write_csv(sys.argv[2])
assert not {"tensorflow", "onnxruntime"} & sys.modules.keys()"""


@pytest.fixture(scope="module")
def output_path(classification_run, tmp_path_factory):
    return shutil.copytree(classification_run.out, tmp_path_factory.mktemp("review") / "out")


def test_review_data_has_the_served_features_and_image_of_every_split(output_path):
    model = Model(output_path)
    data = ReviewData.from_card(OutputDirectory.from_existing(output_path), model.card)
    counts = model.card.counts
    assert len(data.images) == counts.train + counts.eval + counts.test
    index = next(index for index, image in enumerate(data.images) if image.split == "test")
    (record,) = data.read_records([data.images[index].id]).values()
    distances = abs(data.features - model.predict(record["image"]).features).sum(1)
    assert distances.argmin() == index


def test_review_labels_writes_csv_and_page_without_a_runtime(output_path, tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, output_path, tmp_path / "a.csv"], check=True)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    scores = [float(row["score"]) for row in rows]
    assert scores and scores == sorted(scores, reverse=True)
    assert rows[0]["id"] in (output_path / "review.html").read_text()
    review = review_labels(output_path)
    assert review.to_dataframe()["path"].tolist() == [row["path"] for row in rows]
    assert "data:image/jpeg" in review._repr_html_()


def test_review_command_selects_new_images_and_replaces_no_file(
    cli, classification_run, output_path, tmp_path
):
    known = next(classification_run.data.rglob("*.jpg"))
    shutil.copy(known, (pool := tmp_path / "pool").mkdir() or pool)
    draw_demo(pool / "new", "classify", 6, side=96)
    (pool / "broken.jpg").write_text("not an image")
    arguments = "review", output_path, pool, "--export", tmp_path / "batch", "--count", 50
    process = cli(*arguments, "--json")
    rows = json.loads(process.stdout)["rows"]
    assert len(rows) == 6 and all((tmp_path / "batch" / row["exported"]).exists() for row in rows)
    assert "broken.jpg" in process.stderr
    with pytest.raises(UsageError, match="is not empty"):
        review_images(output_path, [pool], export=tmp_path / "batch")
    with pytest.raises(DataRejectedError, match="dataset lacks"):
        review_images(output_path, [known])


def test_review_labels_asks_for_a_run_if_the_model_has_no_review_data(output_path, tmp_path):
    older = shutil.copytree(
        output_path, tmp_path / "out", ignore=shutil.ignore_patterns("review", "cache")
    )
    with pytest.raises(UsageError, match="Repeat `pixelrail run`"):
        review_labels(older)
    draw_demo(tmp_path / "pool", "classify", 3, side=96)
    assert review_images(older, [tmp_path / "pool"], count=2).path == f"{older}-batch-1"
