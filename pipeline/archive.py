"""Save an output directory as one zip file, for drives that are slow or unsafe for SQLite."""

import os
import tempfile
import zipfile
from pathlib import Path

from pixelrail.pipeline.operations import lock
from pixelrail.schema.errors import UsageError
from pixelrail.schema.output_directory import FORMAT_MARKER_FILE, OutputDirectory


def save(out: str | Path, archive: str | Path) -> None:
    """Write `out` to the zip file `archive`, replacing an earlier archive atomically."""
    output_directory, archive = OutputDirectory.from_existing(out), Path(archive).resolve()
    root = Path(output_directory.root.path)
    if archive.is_relative_to(root):
        raise UsageError(f"{archive} is inside {root}. Choose a path outside it.")
    if archive.exists() and not _is_output_archive(archive):
        raise UsageError(f"{archive} exists and was not written by `save`. Choose another path.")
    archive.parent.mkdir(parents=True, exist_ok=True)
    with (
        lock.lock_directory(output_directory, "a save"),
        tempfile.TemporaryDirectory(dir=archive.parent) as temp_directory,
    ):
        temp_path = Path(temp_directory, archive.name)
        with zipfile.ZipFile(temp_path, "w") as zip_file:
            for path in sorted(root.rglob("*")):
                if path.name not in (lock.LOCK_FILE, lock.HOLDER_FILE):
                    zip_file.write(path, path.relative_to(root))
        os.replace(temp_path, archive)


def restore(archive: str | Path, out: str | Path) -> None:
    """Extract `archive` to `out`. Nodes are cache hits only if `out` is the original path."""
    root = Path(out).resolve()
    if root.exists():
        raise UsageError(f"{root} exists. Move or delete it before you restore {archive}.")
    root.parent.mkdir(parents=True, exist_ok=True)
    with (
        zipfile.ZipFile(archive) as zip_file,
        tempfile.TemporaryDirectory(dir=root.parent) as temp_directory,
    ):
        if FORMAT_MARKER_FILE not in zip_file.namelist():
            raise UsageError(f"{archive} contains no output directory. Create it with `save`.")
        zip_file.extractall(temp_path := Path(temp_directory, root.name))
        temp_path.rename(root)


def _is_output_archive(archive: Path) -> bool:
    if not zipfile.is_zipfile(archive):
        return False
    with zipfile.ZipFile(archive) as zip_file:
        return FORMAT_MARKER_FILE in zip_file.namelist()
