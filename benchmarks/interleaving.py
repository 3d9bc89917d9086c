"""Time-slice the commands of a comparison with SIGSTOP and SIGCONT.

CPU speed on a shared machine can halve within a minute. Alternating the commands about once a
second exposes them all to the same variation.
"""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

_job_state = threading.local()


def run_interleaved(*jobs: tuple[float, Callable[[], Any]]) -> list[Any]:
    """Run each (time slice in seconds, function) job in round robin, and return the results.

    The slices do not bias the times. Choose them so that the jobs finish at about the same time.
    """

    def run_job(slice_seconds: float, function: Callable[[], Any]) -> Any:
        _job_state.schedule = lambda run_slice: scheduler.submit(run_slice, slice_seconds).result()
        return function()

    with ThreadPoolExecutor(1) as scheduler, ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(run_job, *zip(*jobs, strict=True)))


def run_to_completion(start_process: Callable[[], psutil.Popen]) -> tuple[psutil.Popen, float]:
    """Run a process until it exits. Return it unreaped, with its unsuspended wall time."""
    process, elapsed_seconds = None, 0.0

    def run_slice(timeout: float | None) -> bool:
        nonlocal process, elapsed_seconds
        if process:
            signal_tree(process, psutil.Process.resume)
        start_time = time.perf_counter()
        process = process or start_process()
        with open(os.pidfd_open(process.pid)) as pidfd:
            has_exited = bool(select.select([pidfd], [], [], timeout)[0])
        if not has_exited:
            signal_tree(process, psutil.Process.suspend)
        elapsed_seconds += time.perf_counter() - start_time
        return has_exited

    schedule = getattr(_job_state, "schedule", lambda run_slice: run_slice(None))
    while not schedule(run_slice):
        pass
    return process, elapsed_seconds


def signal_tree(root: psutil.Process, send_signal: Callable[[psutil.Process], None]) -> None:
    for process in (*root.children(recursive=True), root):
        with contextlib.suppress(psutil.NoSuchProcess):
            send_signal(process)
