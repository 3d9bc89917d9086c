"""Serve an earlier version again, under a new number."""

from pixelrail.modules.export.publishing import publish_version
from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.metadata.releases import Release, list_releases, record_release
from pixelrail.pipeline.operations import lock
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.model_card import EXTRA_ASSETS_DIRECTORY


def roll_back_version(history: History, target: int | None = None) -> Release:
    """Republish version `target`, by default the previous model. Later pushes are held."""
    directory = history.output_directory
    with lock.lock_directory(directory, "a rollback"):
        if not (complete_versions := directory.list_complete_versions()):
            raise UsageError(f"{directory.root} has no served version to roll back.")
        *earlier_versions, served_version = complete_versions
        if target is None:
            target = _find_previous_version(history, served_version, earlier_versions)
        elif target == served_version:
            raise UsageError(f"Version {target} is already the served version.")
        elif target not in earlier_versions:
            raise UsageError(
                f"{directory.get_version_path(target)} is missing or incomplete. "
                f"Earlier versions: {', '.join(map(str, earlier_versions)) or 'none'}."
            )
        path = directory.get_version_path(target)
        run_id, extra_assets = directory.read_card(target).run, path / EXTRA_ASSETS_DIRECTORY
        number = publish_version(
            directory, path, extra_assets, champion=served_version, run=run_id, rollback_of=target
        )
        return record_release(history, number, "rollback", copy_of=target)


def _find_previous_version(history: History, served_version: int, candidates: list[int]) -> int:
    """Search before the served model's first release, so that repeated rollbacks never cycle."""
    directory, releases = history.output_directory, list_releases(history)
    first_version_by_run = {release.run: number for number, release in reversed(releases.items())}
    served_model_id = directory.read_card(served_version).model_id
    for number in reversed(candidates):
        is_older = number < first_version_by_run[releases[served_version].run]
        if is_older and directory.read_card(number).model_id != served_model_id:
            original_version = first_version_by_run[releases[number].run]
            return original_version if original_version in candidates else number
    raise UsageError(
        f"Version {served_version} has the oldest model in {directory.serving}. "
        "To serve a later model again, pass its version number."
    )
