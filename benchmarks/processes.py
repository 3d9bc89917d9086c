"""Measure a command's wall time and the peak memory of its process tree."""

import contextlib
import os
import shlex
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.interleaving import run_to_completion
from benchmarks.step_timer import OUTPUT_PREFIX

ROOT = Path(__file__).parents[1]
WARMUP_COUNT = 2  # for graph tracing and kernel selection
SAMPLE_SECONDS = 0.25
MAX_SAMPLING_OVERHEAD = 0.02  # of one core, so that reading memory maps does not slow the command


class CommandFailedError(Exception):
    pass


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    peak_gb: float
    output: str


def measure_command(command: Sequence[object], exit_codes: Collection[int] = (0,)) -> ProcessResult:
    """Run `command` in the repository root. An exit code not in `exit_codes` is an error."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        exited, totals = threading.Event(), [0]

        def start_process() -> psutil.Popen:
            process = psutil.Popen(
                _log_command(command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=ROOT,
            )
            threading.Thread(
                target=_sample_memory, args=(process, exited, totals), daemon=True
            ).start()
            return process

        process, seconds = run_to_completion(start_process)
        _, status, usage = os.wait4(process.pid, 0)
        exited.set()
        output.seek(0)
        errors.seek(0)
        if (code := os.waitstatus_to_exitcode(status)) not in exit_codes:
            raise CommandFailedError(f"exit {code}\n{errors.read()[-2000:]}{output.read()[-2000:]}")
        # ru_maxrss is exact but covers only the largest process; the samples cover the sum.
        return ProcessResult(seconds, max(usage.ru_maxrss * 1024, *totals) / 1e9, output.read())


def measure_steps(commands: Sequence[Sequence[object]], step_count: int) -> list[float]:
    """Return each script's median `time_step` result. The scripts step in round robin."""
    with contextlib.ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile("w+"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        scripts = [
            stack.enter_context(
                subprocess.Popen(_log_command(command), cwd=ROOT, text=True, **pipes)
            )
            for command in commands
        ]

        def run_step(script: subprocess.Popen) -> float:
            with contextlib.suppress(BrokenPipeError):
                os.write(script.stdin.fileno(), b"\n")
            for line in script.stdout:
                if line.startswith(OUTPUT_PREFIX):
                    return float(line.removeprefix(OUTPUT_PREFIX))
            errors.seek(0)
            raise CommandFailedError(errors.read()[-2000:])

        rounds = [list(map(run_step, scripts)) for _ in range(WARMUP_COUNT + step_count)]
    return [statistics.median(times) for times in zip(*rounds[WARMUP_COUNT:], strict=True)]


def _log_command(command: Sequence[object]) -> list[str]:
    arguments = [str(argument) for argument in command]
    print(f"  {shlex.join(arguments)}", flush=True)
    return arguments


def _sample_memory(process: psutil.Process, exited: threading.Event, totals: list[int]) -> None:
    """Append the tree's total PSS to `totals`, so that shared pages count once."""
    sampling_seconds = 0.0
    while not exited.wait(max(SAMPLE_SECONDS, sampling_seconds / MAX_SAMPLING_OVERHEAD)):
        start_time = time.thread_time()
        with contextlib.suppress(psutil.Error):
            if children := process.children(recursive=True):
                totals.append(sum(item.memory_full_info().pss for item in (process, *children)))
        sampling_seconds = time.thread_time() - start_time
