"""`predict` and `Model.stream` on videos."""

import csv
import json
import os
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from video_files import make_frames, write_video

from pixelrail.data.video.reader import read_frames
from pixelrail.schema.config.sections import Limits
from pixelrail.serving import Model
from pixelrail.serving.batch.job import BatchJob
from pixelrail.serving.batch.png_writer import PngWriter
from pixelrail.serving.batch.predictor import BatchPredictor

FRAMES = make_frames(6, height=96, width=128)


class CountingModel(Model):
    submit_count = 0

    def submit(self, image):
        self.submit_count += 1
        return super().submit(image)


@pytest.fixture(autouse=True)
def video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_video(Path("in/a.mp4"), FRAMES, 2)


@pytest.fixture(scope="module")
def classifier(classification_run):
    return CountingModel(classification_run.out, variant="onnx-float32")


def run_job(model, overlays=None, masks=None, *, resume=False, interrupt_after=None, fps=None):
    """Predict on `in`, and return the number of frames that the model received."""
    writers = [directory and PngWriter(directory, ["in"]) for directory in (masks, overlays)]
    job = BatchJob(BatchPredictor(["in"], *writers, fps=fps), model.card, "t.csv", None, True)
    model.submit_count = 0
    try:
        with job.open_results(model, resume) as results:
            list(islice(results, interrupt_after))
            if interrupt_after:
                raise InterruptedError
    except InterruptedError:
        pass
    return model.submit_count


def test_stream_predicts_frame_as_its_png(classifier, video):
    results = list(classifier.stream(video, fps=1))
    assert [(r.path, r.frame, r.time) for r in results] == [(video, 2 * i, i) for i in range(3)]
    for result in results:
        Image.fromarray(FRAMES[result.frame]).save("frame.png")
        expected = classifier.predict("frame.png")
        assert np.array_equal(result.prediction.features, expected.features)
        assert result.prediction.scores == expected.scores


def test_stream_continues_after_invalid_video(classifier, video):
    Path("bad.mp4").write_text("text")
    error, *results = classifier.stream(["bad.mp4", video], fps=0.1)
    assert (error.path, error.frame) == ("bad.mp4", None) and "not a video" in error.error
    assert [result.frame for result in results] == [0]


def test_stream_skips_videos_beside_images_without_fps(classifier):
    assert len(list(classifier.stream("in"))) == len(FRAMES)
    Image.fromarray(FRAMES[0]).save("in/b.png")
    assert [result.path for result in classifier.stream("in")] == ["in/b.png"]
    assert [result.frame for result in classifier.stream("in", fps=0.5)] == [0, 4, None]


def test_predict_writes_frame_and_time_in_every_format(cli, classification_run, video):
    Image.fromarray(FRAMES[0]).save("in/b.png")
    options = ["--fps", 1, "--json", "--csv", "t.csv", "--parquet", "t.parquet", "--overlays", "o"]
    lines = cli("predict", classification_run.out, "in", *options).stdout.splitlines()
    expected = [(0, 0), (2, 1), (4, 2), (None, None)]
    for rows in (map(json.loads, lines), pq.read_table("t.parquet").to_pylist()):
        assert [(row.get("frame"), row.get("time")) for row in rows] == expected
    rows = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert [(row["frame"], row["time"]) for row in rows][2:] == [("4", "2.0"), ("", "")]
    assert sorted(os.listdir("o")) == ["a.overlay.mp4", "b.overlay.png"]


def test_job_writes_captioned_video_with_source_times_and_colors(classifier):
    write_video(Path("in/a.mp4"), FRAMES[:3], times=[0, 0.1, 1.5], rotation={"degrees": 90})
    run_job(classifier, "o")
    frames = list(read_frames("o/a.overlay.mp4", Limits()))
    assert [frame.time for frame in frames] == [0, 0.1, 1.5]
    difference = np.abs(frames[2].pixels.astype(int) - np.rot90(FRAMES[2]))
    assert difference[:16].mean() > 30 and np.median(difference[48:]) <= 2
    with av.open("o/a.overlay.mp4") as container:
        assert "location" not in container.metadata


def test_job_replaces_only_its_own_overlay_video(classifier):
    users_file = Path(write_video(Path("o/a.overlay.mp4"), FRAMES))
    content = users_file.read_bytes()
    for _ in range(2):
        run_job(classifier, "o", fps=0.1)
    assert sorted(os.listdir("o")) == ["a.mp4.overlay.mp4", "a.overlay.mp4"]
    assert users_file.read_bytes() == content


def test_job_writes_mask_per_frame(segmentation_run):
    run_job(CountingModel(segmentation_run.out, variant="onnx-float32"), "o", "m", fps=0.5)
    assert sorted(os.listdir("m")) == ["a.mp4.000000.png", "a.mp4.000004.png"]
    assert Image.open("m/a.mp4.000004.png").size == (128, 96)
    assert [frame.time for frame in read_frames("o/a.overlay.mp4", Limits())] == [0, 2]


@pytest.mark.parametrize(("overlays", "expected_count"), [(None, 4), ("o", 6)])
def test_job_resumes_within_second_video(classifier, overlays, expected_count):
    write_video(Path("in/b.mp4"), FRAMES[::-1], 2)
    run_job(classifier, overlays)
    expected = Path("t.csv").read_text()
    run_job(classifier, overlays, interrupt_after=8)
    assert run_job(classifier, overlays, resume=True) == expected_count
    assert Path("t.csv").read_text() == expected


def test_job_does_not_resume_with_other_fps(classifier):
    run_job(classifier, interrupt_after=3)
    assert run_job(classifier, resume=True, fps=1) == 3
