import contextlib
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from video_files import make_frames, write_video
from watch_processes import serve_http

from pixelrail.schema.config.sections import Limits
from pixelrail.serving.watch import live_connection
from pixelrail.serving.watch.metrics import WatchMetrics
from pixelrail.serving.watch.sources import parse_sources


@pytest.fixture
def read_backlog(tmp_path, wait_until):
    """Read 45 frames, with a keyframe in every 10, only after all have arrived."""
    content = Path(write_video(tmp_path / "a.ts", make_frames(45), gop_size=10)).read_bytes()

    def read():
        metrics, packets = WatchMetrics(), []
        with serve_http(lambda file, _: file.write(content)) as address:
            (source,) = parse_sources([f"cam=http://{address}/"])
            config = SimpleNamespace(fps=5, timeout=60)
            arguments = source, Limits(), config, metrics, threading.Event()
            with contextlib.closing(live_connection.LiveConnection(*arguments)) as connection:
                connection.wait_for_stream()
                wait_until(lambda: connection.has_ended)
                with pytest.raises(live_connection.DisconnectError):
                    packets.extend(connection.read_packets())
        return packets, metrics.get_frame_counts("cam")["dropped"]

    return read


def test_live_connection_skips_to_newest_keyframe_if_late(read_backlog, monkeypatch):
    monkeypatch.setattr(live_connection, "MAX_LAG_SECONDS", 0)
    packets, dropped_count = read_backlog()
    assert [item.is_obsolete for item in packets] == [True] * 40 + [False] * 5
    assert dropped_count == 20


def test_live_connection_bounds_queue_and_counts_dropped_frames(read_backlog, monkeypatch):
    monkeypatch.setattr(live_connection, "MAX_QUEUED_BYTES", 0)
    monkeypatch.setattr(live_connection, "MAX_LAG_SECONDS", 3600)
    packets, dropped_count = read_backlog()
    assert (len(packets), dropped_count) == (1, 22)
