"""Progress bars and log messages. They are no-ops outside `use_console`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, TaskID

_display: "Progress | None" = None


class ProgressBar:
    def __init__(self, task_id: "TaskID | None") -> None:
        self._task_id = task_id

    def advance(self, steps: int = 1, detail: str = "") -> None:
        if _display is not None and self._task_id is not None:
            _display.update(self._task_id, advance=steps, detail=detail)


_active_bars: list[ProgressBar] = []


@contextmanager
def use_console(console: "Console") -> Iterator[None]:
    """Render the progress bars and log messages of the enclosed block on `console`."""
    from rich import progress

    global _display
    display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[detail]}", style="dim", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    previous, _display = _display, display
    try:
        with display:
            yield
    finally:
        _display = previous


@contextmanager
def use_default_console() -> Iterator[None]:
    """Like `use_console` on stderr, in a terminal or a notebook, unless a console is in use."""
    from rich.console import Console

    console = Console(stderr=True)
    is_needed = _display is None and (console.is_terminal or console.is_jupyter)
    with use_console(console) if is_needed else nullcontext():
        yield


@contextmanager
def show_bar(description: str, total: int | None = None) -> Iterator[ProgressBar]:
    display = _display
    task_id = display.add_task(description, total=total, detail="") if display is not None else None
    _active_bars.append(bar := ProgressBar(task_id))
    try:
        yield bar
    finally:
        _active_bars.remove(bar)
        if display is not None and task_id is not None:
            display.remove_task(task_id)


def advance_bar(steps: int = 1) -> None:
    """Advance the innermost bar. For code that Beam pickles, which cannot hold a `ProgressBar`."""
    if _active_bars:
        _active_bars[-1].advance(steps)


def log_message(text: str, style: str | None = None) -> None:
    if _display is not None:
        _display.console.print(text, style=style, markup=False, highlight=False, soft_wrap=True)


def log_warning(text: str) -> None:
    """Log on the console, or else with `logging`, which prints to stderr by default."""
    if _display is None:
        logging.getLogger("pixelrail").warning(text)
    log_message(text, "yellow")
