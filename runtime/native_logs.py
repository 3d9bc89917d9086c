"""Discard the startup messages of C++ libraries, which no log level of theirs turns off."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from pixelrail.runtime.hardware import configure_frameworks

STDERR = 2
_redirect_lock = threading.RLock()


@contextmanager
def discard_native_logs() -> Iterator[None]:
    """Redirect the process's stderr to /dev/null, unless TF_CPP_MIN_LOG_LEVEL asks for logs."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") in ("0", "1") or sys.stderr is None:
        yield
        return
    with _redirect_lock, open(os.devnull, "w") as sink:
        sys.stderr.flush()
        original = os.dup(STDERR)
        os.dup2(sink.fileno(), STDERR)
        try:
            yield
        finally:
            os.dup2(original, STDERR)
            os.close(original)


def import_quietly(framework: str) -> ModuleType:
    configure_frameworks()
    with discard_native_logs():
        return importlib.import_module(framework)
