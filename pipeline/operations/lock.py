"""The exclusive write lock on an output directory. The kernel releases it on process exit."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from filelock import FileLock, Timeout
from pydantic import Field, ValidationError

from pixelrail.runtime.filesystem import is_local
from pixelrail.schema.base import Record
from pixelrail.schema.errors import PixelrailError, UsageError
from pixelrail.schema.output_directory import OutputDirectory

LOCK_FILE = ".lock"
HOLDER_FILE = ".lock.json"
LOCK_TIMEOUT_SECONDS = 1  # longer than the probe in `get_lock_holder` holds the lock


class LockHolder(Record):
    operation: Annotated[str, Field(alias="what")]
    pid: int
    host: str
    since: float  # Unix time

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.since))
        return f"{self.operation} (process {self.pid} on {self.host}, since {since})"


class DirectoryLockedError(PixelrailError):
    """Another process holds the lock on the output directory."""


@contextmanager
def lock_directory(output_directory: OutputDirectory, operation: str) -> Iterator[None]:
    """Hold the lock, or raise `DirectoryLockedError`. A directory in a bucket is not locked."""
    if not is_local(output_directory.root):
        yield
        return
    _require_own_lock_files(output_directory)
    lock = _create_lock(output_directory)
    try:
        lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout:
        holder = _read_holder(output_directory) or "another process"
        raise DirectoryLockedError(
            f"{output_directory.root} is in use by {holder}. "
            "Wait for it to finish, or use another output directory."
        ) from None
    holder_path = output_directory.root / HOLDER_FILE
    try:
        pid, host = os.getpid(), socket.gethostname()
        LockHolder(operation=operation, pid=pid, host=host, since=time.time()).write(holder_path)
        yield
    finally:
        holder_path.unlink(missing_ok=True)
        lock.release()


def get_lock_holder(output_directory: OutputDirectory) -> LockHolder | None:
    """Return the current holder. A killed process leaves HOLDER_FILE, so the lock is probed."""
    if holder := _read_holder(output_directory):
        # Without write permission the probe raises OSError, and HOLDER_FILE is trusted.
        with suppress(Timeout, OSError), _create_lock(output_directory).acquire(blocking=False):
            return None
    return holder


def is_lock_owner(output_directory: OutputDirectory) -> bool:
    """Return whether this process holds the lock."""
    holder = get_lock_holder(output_directory)
    return holder is not None and (holder.pid, holder.host) == (os.getpid(), socket.gethostname())


def _require_own_lock_files(output_directory: OutputDirectory) -> None:
    """Locking truncates LOCK_FILE, which Pixelrail leaves empty, and replaces HOLDER_FILE."""
    for path in (output_directory.root / LOCK_FILE, output_directory.root / HOLDER_FILE):
        try:
            # A power failure can leave HOLDER_FILE empty or zero-filled.
            if content := path.read_bytes().strip(b"\0"):
                LockHolder.model_validate_json(content)
        except FileNotFoundError:
            continue
        except (IsADirectoryError, ValidationError):
            raise UsageError(
                f"{path} was not written by Pixelrail, which needs that path for "
                "its lock. Move it, or use another output directory."
            ) from None


def _create_lock(output_directory: OutputDirectory) -> FileLock:
    return FileLock((output_directory.root / LOCK_FILE).path)


def _read_holder(output_directory: OutputDirectory) -> LockHolder | None:
    try:
        return LockHolder.read(output_directory.root / HOLDER_FILE)
    except (FileNotFoundError, ValidationError):
        return None
