"""Push a held model, or end a rollback's hold and keep the served model."""

from pixelrail.modules.export.publishing import SAVED_MODEL_DIRECTORY, publish_version
from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.metadata.releases import Release, list_releases, record_release
from pixelrail.pipeline.metadata.run_artifacts import RunArtifacts
from pixelrail.pipeline.operations import lock
from pixelrail.schema.errors import ModelRejectedError, PixelrailError, UsageError
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.records.model_card import EXTRA_ASSETS_DIRECTORY
from pixelrail.schema.records.run import Run


def promote_held_model(history: History, run_name: str | None = None) -> Release:
    """Push the model of `run_name`, or the latest held one. If none, keep the served rollback."""
    with lock.lock_directory(history.output_directory, "a promotion"):
        run = history.find_run(run_name) if run_name else _find_latest_held_run(history)
        return _push_held_model(history, run) if run else _republish_served_model(history)


def keep_served_model(history: History) -> Release:
    """End a rollback's hold and keep serving its model, even if a candidate is held."""
    with lock.lock_directory(history.output_directory, "a promotion"):
        return _republish_served_model(history)


def _find_latest_held_run(history: History) -> Run | None:
    """Return the latest run that was held after the served version was released."""
    releases = list_releases(history)
    served_version = history.output_directory.get_served_version()
    since = releases[served_version].released_at if served_version else 0
    held_runs = [run for run in history.runs if run.state == "held" and (run.ended or 0) >= since]
    return held_runs[-1] if held_runs else None


def _push_held_model(history: History, run: Run) -> Release:
    directory = history.output_directory
    if run.state == "refused":
        raise ModelRejectedError("\n".join((f"Run {run.run} was refused:", *run.reasons)))
    if run.state != "held":
        raise UsageError(f"Run {run.run} has no held model: its state is {run.state}.")
    for release in list_releases(history).values():
        if release.run == run.run:
            raise UsageError(
                f"Run {run.run} was already released as version {release.version}. "
                "Use `pixelrail rollback` to serve an earlier version."
            )
    model = run.get_output(NodeId.TRAINER, "model")
    blessing = run.get_output(NodeId.EVALUATOR, "blessing")
    verdict = RunArtifacts(directory, run).read_verdict()
    saved_model = directory.root / (model or "") / SAVED_MODEL_DIRECTORY
    if not (model and blessing and verdict and saved_model.exists()):
        raise PixelrailError(
            f"The model of run {run.run} is missing from {directory.artifacts}. Rerun the pipeline."
        )
    champion, extra_assets = verdict.champion_version, directory.root / blessing
    number = publish_version(directory, saved_model, extra_assets, champion=champion, run=run.run)
    return record_release(history, number, "promote", copy_of=None)


def _republish_served_model(history: History) -> Release:
    """Republish under a new number, since the hold is in the card and versions are immutable."""
    directory = history.output_directory
    served_version = directory.get_served_version()
    if served_version is None or (card := directory.read_card(served_version)).rollback_of is None:
        raise UsageError(
            f"{directory.root} has no held model to promote. A model is held by "
            "the gate, by `pixelrail run --no-push`, or by a run after a rollback."
        )
    path = directory.get_version_path(served_version)
    number = publish_version(
        directory, path, path / EXTRA_ASSETS_DIRECTORY, champion=served_version, run=card.run
    )
    return record_release(history, number, "keep", copy_of=served_version)
