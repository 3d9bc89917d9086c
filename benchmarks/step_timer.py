"""Time a step in process. The peers import this, so it uses only the standard library."""

import sys
import time
from collections.abc import Callable

OUTPUT_PREFIX = "seconds per image: "


def time_step(step: Callable[[], object], image_count: float) -> None:
    """Run `step` once per line of standard input, and print its time per image."""
    for _ in sys.stdin:
        start_time = time.perf_counter()
        step()
        print(f"\n{OUTPUT_PREFIX}{(time.perf_counter() - start_time) / image_count}", flush=True)
