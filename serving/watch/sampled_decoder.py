"""Decode a stream's packets to the frames that `--fps` selects."""

import math
from collections.abc import Callable, Iterator

import av
from av.video.stream import VideoStream

from pixelrail.data.video.sampling import TIME_TOLERANCE, FrameSampler
from pixelrail.serving.watch.timeline import MAX_REORDERED_FRAMES, get_seconds


class SampledDecoder:
    """Calls `on_error` with the time in seconds of each corrupt packet or frame."""

    def __init__(
        self, stream: VideoStream, fps: float, thread_count: int, on_error: Callable[[float], None]
    ) -> None:
        self._stream, self._fps, self._on_error = stream, fps, on_error
        self._sampler, self._tick_seconds = FrameSampler(fps), float(stream.time_base)
        stream.cctx.thread_count, stream.cctx.thread_type = thread_count, "AUTO"
        # In HEVC, a higher temporal layer can refer to a frame that is marked as non-reference.
        self._can_skip = stream.cctx.name == "h264"
        self._first_times: dict[int, float] = {}  # of the packets, by sampling interval
        self._time, self._is_damaged, self.has_decoded = 0.0, False, False

    def decode_packet(self, packet: av.Packet | None) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield selected frames with their times. None flushes the decoder."""
        context = self._stream.cctx
        if packet is not None and self._can_skip:
            context.skip_frame = "DEFAULT" if self._may_be_sampled(packet) else "NONREF"
        try:
            frames = context.decode(packet)
        except av.FFmpegError:
            self._report_damage()
            return
        for frame in frames:
            if frame.pts is not None:
                self._time = max(self._time, frame.pts * self._tick_seconds)
            if frame.is_corrupt:
                self._report_damage()
            elif frame.key_frame or not self._is_damaged:
                self._is_damaged, self.has_decoded = False, True
                if self._sampler.select_frame(self._time):
                    yield self._time, frame

    def _may_be_sampled(self, packet: av.Packet) -> bool:
        """Return False if the decoder already has an earlier frame of the same interval."""
        time = get_seconds(packet)
        interval = math.floor((time + TIME_TOLERANCE) * self._fps)
        first_time = self._first_times[interval] = min(self._first_times.get(interval, time), time)
        if len(self._first_times) > MAX_REORDERED_FRAMES:
            del self._first_times[min(self._first_times)]
        return time == first_time

    def _report_damage(self) -> None:
        if self.has_decoded:  # a stream may start between keyframes
            self._is_damaged = True  # until the next keyframe
            self._on_error(self._time)
