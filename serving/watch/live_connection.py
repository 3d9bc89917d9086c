"""Read a camera or a stream on its own thread, and drop what cannot be processed in time."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from pixelrail.data.video.reader import configure_decoder
from pixelrail.data.video.sampling import FrameSampler
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import PixelrailError
from pixelrail.serving.watch.config import WatchConfig
from pixelrail.serving.watch.metrics import WatchMetrics
from pixelrail.serving.watch.sources import Source
from pixelrail.serving.watch.timeline import Timeline

MAX_LAG_SECONDS = 2
MAX_QUEUED_BYTES = 32_000_000
POLL_SECONDS = 0.2
# UDP loses packets under load, and a lost packet corrupts every frame until the next keyframe.
RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video"}


class DisconnectError(PixelrailError):
    """A connection failed or ended. The message has no part of the URL."""


class LivePacket(NamedTuple):
    packet: av.Packet
    is_late: bool  # later frames depend on it, but there is no time to predict on it
    is_obsolete: bool  # it is late and a newer keyframe is queued, so it need not be decoded


class LiveConnection:
    """One connection. The consumer calls `wait_for_stream`, `read_packets`, and then `close`."""

    def __init__(
        self,
        source: Source,
        limits: Limits,
        config: WatchConfig,
        metrics: WatchMetrics,
        stopped: threading.Event,
    ) -> None:
        self._source, self._limits, self._config, self._stopped = source, limits, config, stopped
        self._dropped_frames = metrics.frames.labels(source.name, "dropped")
        self._lag = metrics.lag.labels(source.name)
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._received_bytes = self._consumed_bytes = 0  # each has one writer, so needs no lock
        self._newest_keyframe_dts = -(2**62)
        self.has_ended = False  # whether the last packet is queued
        self.clock_offset = 0.0  # Unix time minus the stream's time
        # A daemon, because a blocked network call must not delay the exit.
        threading.Thread(target=self._run_reader, name="demux", daemon=True).start()

    def wait_for_stream(self) -> VideoStream | None:
        """Return the video stream, or None if `stopped` is set first."""
        return self._wait_for_item(3 * self._config.timeout)  # to connect, negotiate and probe

    def read_packets(self) -> Iterator[LivePacket]:
        """Yield packets until `stopped` is set, or raise `DisconnectError`."""
        while item := self._wait_for_item(self._config.timeout):
            packet, arrival_time, is_sampled = item
            self._consumed_bytes += packet.size
            self._lag.set(lag := time.monotonic() - arrival_time)
            is_late = lag > MAX_LAG_SECONDS
            is_obsolete = is_late and packet.dts < self._newest_keyframe_dts
            self._dropped_frames.inc(is_obsolete and is_sampled)
            yield LivePacket(packet, is_late, is_obsolete)

    def close(self) -> None:
        self._closed.set()

    def _wait_for_item(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not self._stopped.is_set():
            try:
                item = self._queue.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if time.monotonic() > deadline:
                    raise DisconnectError(f"No video arrived for {timeout:g} s") from None
                continue
            if isinstance(item, str):
                raise DisconnectError(item)
            return item
        return None

    def _run_reader(self) -> None:
        with contextlib.ExitStack() as stack:
            try:
                self._queue_packets(stack.enter_context(self._open_container()))
                reason = "The stream ended"
            except av.ExitError:
                reason = f"No video arrived for {self._config.timeout:g} s"
            except Exception as error:
                reason = describe_error(error)
            self._queue.put(reason)
            self.has_ended = True
            self._closed.wait()  # the consumer still uses the container's decoder

    def _open_container(self) -> InputContainer:
        location, timeout = self._source.location, self._config.timeout
        if self._source.kind == "camera":
            return av.open(location, "r", "v4l2", timeout=timeout)
        options = RTSP_OPTIONS if location.startswith("rtsp") else None
        return av.open(location, "r", container_options=options, timeout=timeout)

    def _queue_packets(self, container: InputContainer) -> None:
        if container.duration and container.size:  # each reconnect would repeat its events
            raise DisconnectError("The URL is a file, not a live stream. Download it first")
        if not isinstance(stream := container.streams.best("video"), VideoStream):
            raise DisconnectError("The stream has no video")
        configure_decoder(stream, self._limits)
        # RTSP starts at 0 with a packet that has no timestamp, and reports a later start time.
        is_rtsp = container.format.name == "rtsp"
        start_seconds = 0 if is_rtsp else (container.start_time or 0) / av.time_base
        timeline = Timeline(stream, start_seconds, self._config.timeout)
        sampler, is_dropping = FrameSampler(self._config.fps), False
        self._queue.put(stream)
        for packet in container.demux():  # every stream, so that audio alone cannot block the exit
            if self._closed.is_set():
                return
            if packet.stream_index != stream.index or not packet.size:
                continue
            timeline.fix_timestamps(packet)
            assert packet.dts is not None
            seconds = packet.dts * float(packet.time_base)
            self.clock_offset, is_sampled = time.time() - seconds, sampler.select_frame(seconds)
            is_full = self._received_bytes - self._consumed_bytes > MAX_QUEUED_BYTES
            if is_dropping := is_full or (is_dropping and not packet.is_keyframe):
                self._dropped_frames.inc(is_sampled)
                continue
            self._received_bytes += packet.size
            if packet.is_keyframe:
                self._newest_keyframe_dts = packet.dts
            self._queue.put((packet, time.monotonic(), is_sampled))


def describe_error(error: Exception) -> str:
    """Return the cause of `error` without its file name, which may be a URL with a password."""
    if isinstance(error, av.FFmpegError | OSError):
        return error.strerror or type(error).__name__
    return str(error).rstrip(".") if isinstance(error, PixelrailError) else type(error).__name__
