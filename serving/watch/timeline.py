"""Give a stream's packets continuous timestamps that start near 0."""

import math

from av import Packet
from av.video.stream import VideoStream

FALLBACK_RATE = 25
MAX_REORDERED_FRAMES = 16  # H.264's and HEVC's limit


class Timeline:
    """Fills in missing timestamps, and removes jumps backward or by over `max_jump_seconds`."""

    def __init__(
        self, stream: VideoStream, start_seconds: float, max_jump_seconds: float = math.inf
    ) -> None:
        tick_seconds = float(stream.time_base)
        self._duration = max(
            round(1 / float(stream.guessed_rate or FALLBACK_RATE) / tick_seconds), 1
        )
        self._max_jump = max_jump_seconds / tick_seconds
        self._reorder_depth = stream.cctx.reorder_depth
        self._offset = -round(start_seconds / tick_seconds)
        self._last_dts: int | None = None

    def fix_timestamps(self, packet: Packet) -> None:
        """Set `packet.pts`, and a strictly increasing `packet.dts` that does not exceed it."""
        duration, last_dts = packet.duration or self._duration, self._last_dts
        pts, dts = packet.pts, packet.dts
        if dts is None and pts is not None and (last_dts is None or not self._reorder_depth):
            dts = pts - self._reorder_depth * duration
        next_dts = -self._reorder_depth * duration if last_dts is None else last_dts + duration
        if dts is None:
            dts = next_dts - self._offset
        jump = dts + self._offset - next_dts
        if last_dts is not None and not -MAX_REORDERED_FRAMES * duration <= jump <= self._max_jump:
            self._offset -= jump
        self._last_dts = max(dts + self._offset, -(2**62) if last_dts is None else last_dts + 1)
        packet.dts, packet.duration = self._last_dts, duration
        packet.pts = max((dts if pts is None else pts) + self._offset, self._last_dts)


def get_seconds(packet: Packet) -> float:
    """Return the presentation time of a packet that passed through a `Timeline`."""
    assert packet.pts is not None
    return packet.pts * float(packet.time_base)
