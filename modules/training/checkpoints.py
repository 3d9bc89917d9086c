"""Checksum, find and delete the files of training checkpoints. No framework is imported."""

import contextlib
import os
import re
from collections.abc import Iterable

import google_crc32c
from upath import UPath

from pixelrail.runtime.filesystem import DRAFT_PATTERN, is_local, write_atomically

CHECKSUM_SUFFIX = ".crc32c"
CHUNK_SIZE = 1 << 22
_TENSOR_FILE = r"(index|data-\d{5}-of-\d{5})"
# KEY/PHASE/FILE, including the temporary files that an interrupted save leaves.
FILE_PATTERN = re.compile(
    r"[0-9a-f]{32}/(head|backbone|model)/("
    rf"ckpt-\d+(_temp/part-\d{{5}}(-of-\d{{5}})?)?\.{_TENSOR_FILE}(\.tempstate\d+)?"
    rf"|ckpt-\d+\.crc32c|checkpoint(\.tmp[0-9a-f]{{32}})?|{DRAFT_PATTERN})"
)
MAX_FILE_DEPTH = 4


def get_checkpoint_prefix(directory: UPath, epoch_number: int) -> str:
    """Return the path prefix under which TensorFlow stores an epoch's checkpoint."""
    return str(directory / f"ckpt-{epoch_number}")


def commit_checkpoint(directory: UPath, epoch_number: int) -> None:
    """Write the checksum that marks a checkpoint complete, then delete the earlier ones."""
    stem = f"ckpt-{epoch_number}"
    write_atomically(directory / f"{stem}{CHECKSUM_SUFFIX}", _compute_checksum(directory, stem))
    for name in _list_names(directory):
        if re.fullmatch(rf"(?!{stem}\.)ckpt-\d+\.({_TENSOR_FILE}|crc32c)", name):
            (directory / name).unlink()


def find_valid_checkpoint(directory: UPath) -> str | None:
    """Return the prefix of the latest checkpoint in `directory` that matches its checksum."""
    matches = (re.fullmatch(r"ckpt-(\d+)\.crc32c", name) for name in _list_names(directory))
    for epoch_number in sorted((int(match[1]) for match in matches if match), reverse=True):
        stem = f"ckpt-{epoch_number}"
        expected = (directory / f"{stem}{CHECKSUM_SUFFIX}").read_bytes()
        if _compute_checksum(directory, stem) == expected:
            return get_checkpoint_prefix(directory, epoch_number)
    return None


def list_checkpoint_files(root: UPath) -> list[UPath]:
    """Return the files under an output directory's `checkpoints` that Pixelrail wrote."""
    root.fs.invalidate_cache()
    entries = root.fs.find(root.path, maxdepth=MAX_FILE_DEPTH, detail=True)
    return [
        root / relative_path
        for path, entry in entries.items()
        if FILE_PATTERN.fullmatch(relative_path := path.removeprefix(f"{root.path}/"))
        and not entry.get("islink")
    ]


def delete_checkpoint_files(root: UPath, files: Iterable[UPath]) -> None:
    """Delete `files`, and the directories up to `root` that this leaves empty."""
    for file in files:
        file.unlink(missing_ok=True)
        if is_local(root):
            with contextlib.suppress(OSError):  # stops at a link or a non-empty directory
                for parent in file.parents[: len(file.parts) - len(root.parts)]:
                    os.rmdir(parent.path)


def _list_names(directory: UPath) -> list[str]:
    directory.fs.invalidate_cache()  # TensorFlow writes through its own file system client
    return sorted(path.name for path in directory.iterdir()) if directory.exists() else []


def _compute_checksum(directory: UPath, stem: str) -> bytes:
    """The CRC covers the key and phase, so a checkpoint of another training session fails it."""
    crc = google_crc32c.value(os.fsencode(f"{directory.parent.name}/{directory.name}"))
    for name in _list_names(directory):
        if re.fullmatch(rf"{stem}\.{_TENSOR_FILE}", name):
            crc = google_crc32c.extend(crc, name.encode())
            with (directory / name).open("rb") as file:
                while chunk := file.read(CHUNK_SIZE):
                    crc = google_crc32c.extend(crc, chunk)
    return f"{crc:08x}".encode()
