"""`watch` against MediaMTX, a real RTSP server, which is killed and restarted."""

import contextlib
import json
import signal
import subprocess
import threading

import av
import pytest
from watch_processes import (
    find_files_containing,
    load_class_images,
    read_events,
    send_live_video,
    start_watch,
)

pytestmark = pytest.mark.cluster

PASSWORD = "SECRET-1"
DISABLED_SERVICES = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")


@contextlib.contextmanager
def run_server(executable, directory, address, get_pixels):
    """Run the server and one publisher, then kill the server."""
    permissions = [{"action": "publish"}, {"action": "read"}]
    config = dict.fromkeys(DISABLED_SERVICES, False) | {
        "rtspAddress": address,
        "rtspTransports": ["tcp"],
        "authInternalUsers": [{"user": "user", "pass": PASSWORD, "permissions": permissions}],
        "paths": {"camera": {}},
    }
    (path := directory / "mediamtx.yml").write_text(json.dumps(config))
    stopped = threading.Event()

    def publish():
        url, options = f"rtsp://user:{PASSWORD}@{address}/camera", {"rtsp_transport": "tcp"}
        while not stopped.wait(0.2):
            with contextlib.suppress(av.FFmpegError), av.open(url, "w", "rtsp", options) as output:
                send_live_video(output, get_pixels, stopped)

    with subprocess.Popen([executable, path], cwd=directory) as server:
        (publisher := threading.Thread(target=publish)).start()
        try:
            yield server
        finally:
            server.kill()
            stopped.set()
            publisher.join()


def test_watch_reconnects_to_rtsp_server_without_revealing_password(
    classification_run, tools_directory, servers, tmp_path
):
    scenes, scene = load_class_images(classification_run), ["good"]
    address = f"127.0.0.1:{servers.find_free_ports(1)[0]}"
    server_arguments = tools_directory / "mediamtx/bin/mediamtx", tmp_path, address
    (source_file := tmp_path / "cameras.txt").write_text(
        f"rtsp://user:{PASSWORD}@{address}/camera\nrejected=rtsp://user:SECRET-2@{address}/camera\n"
    )
    (directory := tmp_path / "events").mkdir()
    options = "--source-file", source_file, "--events", directory, "--label=rust", "--timeout=5"
    with start_watch(directory / "log", classification_run.out, *options) as watch:

        def wait_for_open_event():
            watch.wait_until(lambda: watch.read_metric("watch_open_events"))

        watch.wait_until(lambda: "Connection refused" in watch.log.read_text())
        with run_server(*server_arguments, lambda: scenes[scene[0]]):
            watch.wait_until(lambda: watch.read_metric("watch_frames_total") > 20)
            scene[0] = "rust"
            wait_for_open_event()
            watch.wait_until(lambda: "401" in watch.log.read_text())
        watch.wait_until(lambda: read_events(directory))
        with run_server(*server_arguments, lambda: scenes[scene[0]]) as server:
            wait_for_open_event()
            server.send_signal(signal.SIGSTOP)  # a stall: the connection stays open
            watch.wait_until(lambda: len(read_events(directory)) == 2)
            server.send_signal(signal.SIGCONT)
            wait_for_open_event()
            assert "SECRET" not in watch.read_metrics()
            watch.process.terminate()
            assert watch.process.wait() == 0
    events = read_events(directory)
    assert [event["closed_by"] for event in events] == ["disconnect", "disconnect", "shutdown"]
    assert {event["source"] for event in events} == {f"rtsp://{address}/camera"}
    with av.open(directory / events[0]["clip"]) as clip:
        frames = list(clip.decode(video=0))
    assert 2 <= events[0]["start"] - events[0]["clip_start"] + 0.01 < frames[-1].time
    for frame, label in ((frames[0], "good"), (frames[-1], "rust")):
        assert abs(frame.to_ndarray(format="rgb24") - scenes[label].astype(int)).mean() < 5
    assert not find_files_containing(directory, "SECRET")
