"""Run `pixelrail watch` as a subprocess, and serve it live video on loopback."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import httpx
import numpy as np
from PIL import Image

RATE = 10
TIMEOUT_SECONDS = 300


def load_class_images(run):
    """Return, by label, the pixels of the image that the run's model is most confident about."""
    from pixelrail.serving import Model

    model, images = Model(run.out), {}
    for label in ("good", "rust"):
        paths = sorted((run.data / label).iterdir())[:4]
        index = model.card.classes.index(label)
        best = max(paths, key=lambda path: model.predict(path).probabilities[index])
        images[label] = np.asarray(Image.open(best).convert("RGB").resize((160, 160)))
    return images


def send_live_video(output, get_pixels, stopped):
    """Encode `get_pixels()` in real time, with a keyframe per second. None sends no frame."""
    options = {"g": str(RATE), "tune": "zerolatency", "preset": "ultrafast", "crf": "12"}
    stream = output.add_stream("libx264", RATE, options)
    stream.cctx.width = stream.cctx.height = 160
    start_time = time.monotonic()
    for index in itertools.count():
        if stopped.wait(start_time + index / RATE - time.monotonic()):
            return
        if (pixels := get_pixels()) is not None:
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = index
            output.mux(stream.encode(frame))


@contextlib.contextmanager
def serve_http(write_body):
    """Yield the `host:port` of a server that calls `write_body(file, stopped)` for each request."""
    stopped = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(OSError, av.FFmpegError):
                write_body(self.wfile, stopped)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            stopped.set()
            server.shutdown()


def read_events(directory):
    return list(map(json.loads, (directory / "events.jsonl").read_text().splitlines()))


@dataclass
class WatchProcess:
    process: subprocess.Popen
    log: Path

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (value := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.2)
        return value

    def read_metrics(self):
        url = self.wait_until(lambda: re.search(r"http://\S+/metrics", self.log.read_text()))[0]
        return httpx.get(url, timeout=TIMEOUT_SECONDS, trust_env=False).text

    def read_metric(self, name, label=""):
        lines = (line for line in self.read_metrics().splitlines() if label in line)
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith(f"pixelrail_{name}")
        )


@contextlib.contextmanager
def start_watch(log, *arguments):
    command = [Path(sys.executable).with_name("pixelrail"), "watch", *arguments, "--verbose"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield WatchProcess(process, log)
        finally:
            process.kill()


def find_files_containing(directory, text):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in files if text in str(path) or text.encode() in path.read_bytes()]
