"""The entry point of TFX's Trainer, and the job loop of a cluster's non-chief workers."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from upath import UPath

from pixelrail.modules.evaluation.drift_profile import build_drift_reference
from pixelrail.modules.evaluation.operating_targets import resolve_targets
from pixelrail.modules.export.parity import REFERENCE_PREDICTIONS_FILE
from pixelrail.modules.export.reference_outputs import ReferenceOutputCollector
from pixelrail.modules.export.saved_model import export_saved_model
from pixelrail.modules.inference.devices import prepare_training_devices
from pixelrail.modules.review.collection import ReviewCollector
from pixelrail.modules.tasks.model import Calibration
from pixelrail.modules.training import distribution
from pixelrail.modules.training.checkpoint_cache import CheckpointCache
from pixelrail.modules.training.job import TrainingJob
from pixelrail.modules.training.session import TrainingResult, TrainingSession
from pixelrail.runtime import progress
from pixelrail.runtime.hashing import compute_code_fingerprint, compute_digest, get_library_versions
from pixelrail.schema.records.dataset import IMAGES_FILE, read_image_list, write_image_list
from pixelrail.schema.records.model_card import (
    CARD_FILE,
    EXTRA_ASSETS_DIRECTORY,
    REFERENCE_FILE,
    ModelCard,
)
from pixelrail.schema.records.training import TRAINING_FILE, TrainingLog


def run_fn(fn_args: Any) -> None:
    job = TrainingJob.model_validate(fn_args.custom_config)
    strategy = distribution.choose_strategy(job.config)
    checkpoint_cache = CheckpointCache(job)
    checkpoint_cache.restore_checkpoints()
    if job.config.train.strategy == "multi_worker":
        distribution.broadcast_message(job.model_dump_json().encode())
    session = TrainingSession(job, strategy)
    result = session.fit(job.tuned, fn_args.model_run_dir)
    checkpoint_cache.save_checkpoints(result.key)
    saved_model = UPath(fn_args.serving_model_dir)
    artifact, extras = saved_model.parent, saved_model / EXTRA_ASSETS_DIRECTORY
    images = list(read_image_list(UPath(job.audit) / IMAGES_FILE))
    with progress.show_bar("Exporting the model"), ThreadPoolExecutor(1) as executor:
        # The export leaves a core idle.
        review = executor.submit(ReviewCollector, session, result.is_frozen, images)
        collector = ReferenceOutputCollector(session, result)
        targets = resolve_targets(job.config, session.task.classes)
        calibration = collector.fit_calibration(targets, images)
        graph, path = fn_args.transform_output, str(saved_model)
        export_saved_model(result.network, session.task, calibration, graph, path, result.is_frozen)
        card = _build_model_card(job, session, result, calibration, artifact)
        card.write(extras / CARD_FILE)
        collect = functools.partial(collector.collect_observations, calibration=calibration)
        build_drift_reference(collect("train"), collect("eval")).write(extras / REFERENCE_FILE)
        predictions = collector.collect_predictions(UPath(job.examples), calibration)
        predictions.write(artifact / REFERENCE_PREDICTIONS_FILE)
        write_image_list(
            artifact / IMAGES_FILE, (image for image in images if image.split != "test")
        )
        label_errors = review.result().write_data(artifact, card, collector.predict_samples)
        log = TrainingLog(epochs=tuple(result.history), label_errors=label_errors)
        log.write(artifact / TRAINING_FILE)


def run_worker_jobs() -> None:
    """Train on each job that the chief broadcasts, until an empty message. Write no files."""
    prepare_training_devices()
    while message := distribution.broadcast_message():
        job = TrainingJob.model_validate_json(message)
        TrainingSession(job, distribution.join_cluster(), is_chief=False).fit(job.tuned)


def _build_model_card(
    job: TrainingJob,
    session: TrainingSession,
    result: TrainingResult,
    calibration: Calibration,
    artifact: UPath,
) -> ModelCard:
    resolved: dict[str, Any] = {
        "backbone": session.backbone_card.name,
        "precision": result.network.precision,
    }
    resolved["input_size"] = session.task.backbone_size
    targets = resolve_targets(job.config, session.task.classes)
    # On a GPU, two trainings with one key give different weights, and therefore other scores.
    eval_scores = [epoch.model_dump_json(include={"eval"}) for epoch in result.history]
    return ModelCard(
        model_id=compute_digest(result.key, targets)[:32] if targets else result.key,
        training_id=compute_digest(result.key, eval_scores)[:32],
        operating_targets=targets,
        task=session.audit.task,
        classes=session.task.classes,
        mask_encoding=session.task.mask_encoding,
        preprocessing=session.task.preprocessing,
        limits=job.config.limits,
        backbone=session.backbone_card,
        **{key: value for key, value in calibration._asdict().items() if key != "centroids"},
        data_fingerprint=session.audit.fingerprint,
        counts=session.audit.counts,
        settings={
            "model": job.config.model.model_dump() | resolved,
            "train": result.hyperparameters.model_dump(),
        },
        tuned=job.tuned,
        libraries=get_library_versions(),
        code=compute_code_fingerprint(),
        artifact=session.output_directory.get_relative_path(str(artifact)),
    )
