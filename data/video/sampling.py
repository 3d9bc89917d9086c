"""Select frames at a given rate by their timestamps, so that a variable frame rate is handled."""

import math

from pixelrail.schema.errors import UsageError

TIME_TOLERANCE = 0.001  # seconds; Matroska rounds timestamps to milliseconds
MAX_FPS = 1e6


def check_fps(fps: float | None) -> None:
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise UsageError(f"fps must be above 0 and at most {MAX_FPS:,.0f}. Received: {fps}.")


class FrameSampler:
    """Selects the first frame of each 1/`fps` seconds, or every frame if `fps` is None."""

    def __init__(self, fps: float | None) -> None:
        check_fps(fps)
        self._fps = fps
        self._interval_index: int | None = None

    def select_frame(self, time: float) -> bool:
        """Return whether to use the frame at `time` seconds. Call it once per frame, in order."""
        if self._fps is None:
            return True
        previous_index = self._interval_index
        self._interval_index = math.floor((time + TIME_TOLERANCE) * self._fps)
        return self._interval_index != previous_index
