import io
import shutil
import signal
import time
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from video_files import write_video
from watch_processes import (
    find_files_containing,
    load_class_images,
    read_events,
    send_live_video,
    serve_http,
    start_watch,
)

from pixelrail.serving import Model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scenes(classification_run):
    return load_class_images(classification_run)


def test_watch_reports_events_of_files_once_and_continues_after_invalid_file(
    cli, classification_run, scenes, tmp_path
):
    good, rust = scenes["good"], scenes["rust"]
    frames = (
        [good] * 10 + [rust] + [good] * 29 + [rust] * 20 + [good] * 2 + [rust] * 10 + [good] * 28
    )
    video = write_video(tmp_path / "a.mp4", frames, gop_size=10)
    content = Path(write_video(tmp_path / "b.mkv", frames)).read_bytes()
    (tmp_path / "b.mkv").write_bytes(content[: len(content) // 10])
    (tmp_path / "c.mp4").write_text("text")
    directory = tmp_path / "events"
    sources = [tmp_path / name for name in ("c.mp4", "b.mkv", "a.mp4")]
    for _ in range(2):
        options = "--events", directory, "--label", "rust"
        process = cli("watch", classification_run.out, *sources, *options, check=False)
        assert process.returncode == 3 and "c.mp4: The file is truncated" in process.stderr
        assert "b.mkv: " in process.stderr and " 0 dropped" in process.stderr
        (event,) = read_events(directory)
    assert [event[key] for key in ("source", "label", "start", "end")] == [video, "rust", 4, 7]
    for path in event["images"]:
        assert np.abs(np.asarray(Image.open(directory / path), int) - rust).mean() < 8
    with av.open(directory / event["clip"]) as clip:
        pixels = [frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)]
    first_index = round(event["clip_start"] * 10)
    assert 10 <= first_index <= 20 and first_index + len(pixels) > 72
    assert np.array_equal(pixels, frames[first_index : first_index + len(pixels)])


def test_watch_detects_change_too_slow_to_differ_between_frames(
    cli, classification_run, scenes, model, tmp_path
):
    good, rust = scenes["good"].astype(float), scenes["rust"]
    frames = [(good + (rust - good) * t).round().astype(np.uint8) for t in np.linspace(0, 1, 300)]
    video = write_video(tmp_path / "a.mkv", frames, fps=5)
    options = "--events", tmp_path, "--label", "rust", "--max-skip-seconds", 3600
    assert " 0 unchanged" not in cli("watch", classification_run.out, video, *options).stderr
    index = round(read_events(tmp_path)[-1]["start"] * 5)
    assert model.predict(frames[index]).labels[0] == "rust"
    assert model.predict(frames[max(index - 40, 0)]).labels[0] != "rust"


def test_watch_reports_classes_of_segmenter(cli, segmentation_run, mask_images, tmp_path):
    model = Model(segmentation_run.out)
    path = min(mask_images[:8], key=lambda path: model.predict(path).probabilities[0])
    pixels = np.asarray(Image.open(path).convert("RGB").resize((160, 160)))
    expected = {name for name, fraction in model.predict(pixels).shares.items() if fraction}
    video = write_video(tmp_path / "a.mp4", [pixels] * 10)
    cli("watch", segmentation_run.out, video, "--events", tmp_path)
    assert {event["label"] for event in read_events(tmp_path)} == expected - {"0"} != set()


def test_watch_rejects_unknown_label_and_url_as_model(cli, classification_run, tmp_path):
    (video := tmp_path / "a.mp4").touch()
    options = video, "--events", tmp_path / "events", "--label", "Rust"
    process = cli("watch", classification_run.out, *options, check=False)
    assert process.returncode == 2 and "dent, good, rust, scratch" in process.stderr
    process = cli("watch", "rtsp://user:SECRET@127.0.0.1:0/a", *options, check=False)
    assert process.returncode == 2 and "SECRET" not in process.stderr
    assert not (tmp_path / "events").exists()


def test_watch_survives_stall_new_version_kill_and_sigterm(
    classification_run, copy_output, scenes, tmp_path
):
    out, directory, scene = copy_output(classification_run), tmp_path / "events", ["rust"]

    def write_body(file: io.IOBase, stopped):
        with av.open(file, "w", "flv", container_options={"flush_packets": "1"}) as output:
            send_live_video(output, lambda: scenes.get(scene[0]), stopped)

    def wait_for_open_event(watch):
        watch.wait_until(lambda: watch.read_metric("watch_open_events"))

    start_time = time.time()
    with serve_http(write_body) as address:
        url = f"http://user:SECRET@{address}/live?password=SECRET"
        arguments = out, url, "--events", directory, "--label", "rust", "--timeout", "3"
        with start_watch(tmp_path / "first.log", *arguments) as watch:
            wait_for_open_event(watch)
            scene[0] = None  # the connection stays open
            watch.wait_until(lambda: read_events(directory))
            shutil.copytree(out / "serving/1", out / "staging").rename(out / "serving/2")
            watch.wait_until(lambda: watch.read_metric("model_version") == 2)
            scene[0] = "rust"
            wait_for_open_event(watch)
            frame_count = watch.read_metric("watch_frames_total")
            watch.wait_until(lambda: watch.read_metric("watch_frames_total") > frame_count + 12)
            assert watch.read_metric("watch_reconnects_total") >= 1
            assert "SECRET" not in watch.read_metrics()
        with start_watch(tmp_path / "second.log", *arguments) as watch:
            wait_for_open_event(watch)
            watch.process.send_signal(signal.SIGTERM)
            assert watch.process.wait() == 0
    events = read_events(directory)
    assert [event["closed_by"] for event in events] == ["disconnect", "kill", "shutdown"]
    assert [event["model_version"] for event in events] == [1, 2, 2]
    for event in events:
        assert event["source"] == f"http://{address}/live"
        assert start_time < event["start"] < event["end"] < time.time()
        assert (directory / event["images"][0]).exists()
        with av.open(directory / event["clip"]) as clip:
            assert next(clip.decode(video=0))
    assert not find_files_containing(tmp_path, "SECRET")
