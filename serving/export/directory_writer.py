"""Write an export's files, replacing only the unchanged files of an earlier export."""

import os
import shutil
import uuid
from collections.abc import Mapping

from upath import UPath

from pixelrail.runtime.hashing import compute_file_digest
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.export import EXPORT_FILE, ExportManifest
from pixelrail.schema.records.model_card import VariantName

DRAFT_PREFIX = ".pixelrail-export-"
type ExportFiles = Mapping[str, UPath | bytes]  # by name: a file to copy, or the content


def find_replaced_files(directory: UPath, files: ExportFiles) -> list[UPath]:
    """Return an earlier export's files. Raise `UsageError` if any other would be overwritten."""
    try:
        digests, owned = ExportManifest.read(directory / EXPORT_FILE).digests, [EXPORT_FILE]
    except (FileNotFoundError, ValueError):
        digests, owned = {}, []
    existing = sorted(os.listdir(directory.path)) if directory.exists() else []
    for name in existing:
        path = directory / name
        if name in digests and path.is_file() and compute_file_digest(path) == digests[name]:
            owned.append(name)
        elif name in (EXPORT_FILE, *files) and name not in owned:
            raise UsageError(
                f"{path} was not written by `pixelrail export`, or has been edited. "
                "Move it, or export to another directory."
            )
    return [directory / name for name in owned if name != EXPORT_FILE]


def write_export(directory: UPath, files: ExportFiles, variant: VariantName | None = None) -> None:
    """Stage `files`, then rename them into `directory`.

    The last of `files` marks the export as complete, so a reader never finds two models mixed. The
    manifest describes the existing files at every step, so a killed export can be repeated.
    """
    find_replaced_files(directory, files)
    for stale_draft in directory.glob(DRAFT_PREFIX + "[0-9a-f]" * 32):
        shutil.rmtree(stale_draft.path, ignore_errors=True)  # left by a killed export
    draft = directory / f"{DRAFT_PREFIX}{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        for name, source in files.items():
            _write_file(draft / name, source)
        digests = {name: compute_file_digest(draft / name) for name in files}
        manifest = ExportManifest(digests=digests, variant=variant)
        _write_file(draft / EXPORT_FILE, manifest.model_dump_json(indent=1).encode())
        *_, marker = files
        for path in sorted(find_replaced_files(directory, files), key=lambda p: p.name != marker):
            path.unlink()
        for name in (EXPORT_FILE, *files):
            os.replace((draft / name).path, (directory / name).path)
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)


def _write_file(target: UPath, source: UPath | bytes) -> None:
    """Copy, never link: editing an exported file in place must not change the stored version."""
    with target.open("wb") as writer:
        if isinstance(source, bytes):
            writer.write(source)
        else:
            with source.open("rb") as reader:
                shutil.copyfileobj(reader, writer, 1 << 22)
        writer.flush()
        os.fsync(writer.fileno())
