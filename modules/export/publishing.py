"""Publish a model atomically as a new serving version. Does not import TFX."""

import contextlib
import os
import shutil
import uuid
from datetime import UTC, datetime

from upath import UPath

from pixelrail.runtime.filesystem import is_local, list_files, open_atomically
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.model_card import (
    CARD_FILE,
    EXTRA_ASSETS_DIRECTORY,
    GRAPH_FILE,
    ONNX_DIRECTORY,
    ONNX_FILES,
    PROBES_FILE,
    ModelCard,
)

SAVED_MODEL_DIRECTORY = "Format-Serving"  # the SavedModel's directory in a TFX model artifact
DRAFT_PREFIX = ".pixelrail-draft-"
WEIGHTS_PREFIX = "variables/variables.data"


def publish_version(
    output_directory: OutputDirectory,
    saved_model: UPath,
    extras: UPath,
    *,
    champion: int | None,
    run: str | None,
    rollback_of: int | None = None,
) -> int:
    """Publish `saved_model`, with the card and probes in `extras`, to replace `champion`."""
    _check_champion(output_directory, champion)
    version = max(output_directory.list_version_numbers(), default=0) + 1
    pushed_at = datetime.now(UTC).isoformat(timespec="seconds")
    card = ModelCard.read(extras / CARD_FILE).model_copy(
        update={"version": version, "run": run, "pushed_at": pushed_at, "rollback_of": rollback_of}
    )
    if not is_local(output_directory.root):
        _upload_version(output_directory, version, saved_model, extras, card, champion)
        return version
    for stale_draft in output_directory.serving.glob(DRAFT_PREFIX + "[0-9a-f]" * 32):
        shutil.rmtree(stale_draft.path, ignore_errors=True)  # left by a killed push
    draft = output_directory.serving / f"{DRAFT_PREFIX}{uuid.uuid4().hex}"
    try:
        card.write(draft / EXTRA_ASSETS_DIRECTORY / CARD_FILE)
        _copy_assets(draft, saved_model, extras, card)
        _copy_file(saved_model / GRAPH_FILE, draft / GRAPH_FILE)
        _fsync_tree(draft)
        _check_champion(output_directory, champion)
        os.rename(draft.path, output_directory.get_version_path(version).path)
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
    return version


def _upload_version(
    output_directory: OutputDirectory,
    version: int,
    saved_model: UPath,
    extras: UPath,
    card: ModelCard,
    champion: int | None,
) -> None:
    """Publish without a rename or a lock: the card reserves `version`, and the graph completes it.

    Of two overlapping pushes, the one with the lower version yields, unless it has completed.
    """
    target = output_directory.get_version_path(version)
    conflict = ModelRejectedError(
        f"Another push to {output_directory.serving} is in progress. When it has finished, run the "
        "pipeline again to re-evaluate the model."
    )
    card_path, content = target / EXTRA_ASSETS_DIRECTORY / CARD_FILE, card.model_dump_json(indent=1)
    try:
        target.fs.pipe_file(card_path.path, content.encode(), mode="create")
    except FileExistsError:
        raise conflict from None
    try:
        _copy_assets(target, saved_model, extras, card)
        _check_champion(output_directory, champion)
        if max(output_directory.list_version_numbers()) > version:
            raise conflict
    except BaseException:
        with contextlib.suppress(OSError):
            target.fs.rm(target.path, recursive=True)
        raise
    _copy_file(saved_model / GRAPH_FILE, target / GRAPH_FILE)


def _check_champion(output_directory: OutputDirectory, champion: int | None) -> None:
    output_directory.root.fs.invalidate_cache()  # a bucket's listings are cached
    if (served := output_directory.get_served_version()) != champion:
        raise ModelRejectedError(
            f"The model was evaluated against {_format_version(champion)}, but "
            f"{_format_version(served)} is served now. Run the pipeline again to re-evaluate it."
        )


def _format_version(version: int | None) -> str:
    return f"version {version}" if version else "no model"


def _copy_assets(target: UPath, saved_model: UPath, extras: UPath, card: ModelCard) -> None:
    """Copy all but the graph, the card, and the ONNX files that did not pass the gate."""
    passed_files = {ONNX_FILES.get(variant) for variant in card.list_passed_variants()}
    card_name, probes_name = (f"{EXTRA_ASSETS_DIRECTORY}/{n}" for n in (CARD_FILE, PROBES_FILE))
    for name in sorted(set(list_files(saved_model)) - {GRAPH_FILE, card_name, probes_name}):
        if name in passed_files or name.startswith(WEIGHTS_PREFIX):
            _link_file(saved_model / name, target / name)
        elif not name.startswith(f"{ONNX_DIRECTORY}/"):
            _copy_file(saved_model / name, target / name)
    _copy_file(extras / PROBES_FILE, target / probes_name)


def _link_file(source: UPath, target: UPath) -> None:
    """Hard-link a file that is never modified, or else copy it."""
    if is_local(source) and is_local(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):  # another file system, or one without links
            return os.link(os.path.realpath(source.path), target.path)
    return _copy_file(source, target)


def _copy_file(source: UPath, target: UPath) -> None:
    with source.open("rb") as reader, open_atomically(target, "push") as writer:
        shutil.copyfileobj(reader, writer, 1 << 22)


def _fsync_tree(tree: UPath) -> None:
    """Sync every file, so that a power loss after the rename cannot leave a partial version."""
    for name in tree.fs.find(tree.path):
        with open(name, "rb") as file:
            os.fsync(file.fileno())
