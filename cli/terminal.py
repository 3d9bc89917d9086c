"""Terminal output, error reporting and exit codes for every command."""

import contextlib
import functools
import gc
import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

import click

from pixelrail.runtime import progress
from pixelrail.runtime.os_errors import describe_os_error
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.extras import describe_missing_extra

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a config key."
)
verbose_option = click.option("--verbose", is_flag=True, help="Show framework logs and tracebacks.")


class Terminal:
    """Stdout and stderr. Output from libraries is discarded unless `verbose` is true."""

    def __init__(self, verbose: bool) -> None:
        from rich.console import Console

        class PipeConsole(Console):
            def on_broken_pipe(self) -> None:
                self.quiet = True
                raise BrokenPipeError  # rich would exit with 1

        self.verbose = verbose
        self.stdout, self.stderr = _duplicate_stream(1), _duplicate_stream(2)
        # Text from users' files must never be parsed as markup.
        create_console = functools.partial(PipeConsole, markup=False, highlight=False, emoji=False)
        self.console = create_console(file=self.stdout)
        self.error_console = create_console(file=self.stderr)
        # TensorFlow's C++ code writes to the descriptors, bypassing `sys.stderr` and `logging`.
        sink = 2 if verbose else os.open(os.devnull, os.O_WRONLY)
        os.dup2(sink, 1)
        os.dup2(sink, 2)
        if verbose:
            logging.basicConfig(level=logging.WARNING)
            logging.getLogger("pixelrail").setLevel(logging.INFO)

    def show_service_logs(self) -> None:
        """Print the log of a long-running command to stderr, with timestamps."""
        handler = logging.StreamHandler(self.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger = logging.getLogger("pixelrail.serving")
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)

    def print_line(self, text: str = "", style: str | None = None) -> None:
        self.console.print(text, style=style, soft_wrap=True)

    def print_json(self, value: Any) -> None:
        print(json.dumps(value), file=self.stdout, flush=True)

    def print_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print aligned columns. Unlike rich's `Table`, this never truncates an id or a path."""
        from rich.cells import cell_len, set_cell_size

        table = [header, *([str(cell) for cell in row] for row in rows)]
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in table]
        self.print_line(lines[0], "bold")
        self.print_line("\n".join(lines[1:]))


def format_local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def define_command(function: Callable[..., int | None]) -> click.Command:
    """Create a command from a function that takes a `Terminal` and may return an exit code."""

    @functools.wraps(function)
    def run_command(verbose: bool, **arguments: Any) -> None:
        verbose = verbose or click.get_current_context().find_root().params.get("verbose", False)
        # The frameworks allocate a million long-lived objects, which the garbage collector would
        # rescan repeatedly, and again on exit.
        gc.set_threshold(100_000, 20, 100)
        # Pydantic would read the entry points of every installed package, to find plugins.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
        terminal = Terminal(verbose)
        try:
            with progress.use_console(terminal.error_console):
                exit_code = function(terminal, **arguments)
        except KeyboardInterrupt:
            exit_code = 130
        except BrokenPipeError:
            exit_code = 141
        except Exception as error:
            exit_code = 141
            with contextlib.suppress(BrokenPipeError):
                exit_code = _report_error(terminal, error, arguments.get("as_json", False))
        gc.freeze()
        sys.exit(exit_code)

    return click.command(function.__name__)(verbose_option(run_command))


def _report_error(terminal: Terminal, error: Exception, as_json: bool) -> int:
    if terminal.verbose:
        traceback.print_exception(error, file=terminal.stderr)
    if isinstance(error, PixelrailError):
        message = str(error)
    elif isinstance(error, OSError):
        message = describe_os_error(error)
    elif hint := describe_missing_extra(error):
        message = hint
    else:
        summary = str(error).strip().partition("\n")[0]
        message = f"{type(error).__name__}: {summary}\nAdd --verbose for the traceback."
    terminal.error_console.print(message, style="red", soft_wrap=True)
    if as_json:
        terminal.print_json({"ok": False, "error": message, "reasons": message.splitlines()})
    return error.exit_code if isinstance(error, PixelrailError) else 1


def _duplicate_stream(descriptor: int) -> TextIO:
    return open(os.dup(descriptor), "w", buffering=1, errors="backslashreplace")
