"""FeatureExtraction: choose the backbone's settings, and store the features of every sample."""

import copy

from tfx.types import standard_artifacts

from pixelrail.components import base
from pixelrail.components.artifacts import ImageAudit, ImageFeatures
from pixelrail.components.features.beam_extraction import extract_features
from pixelrail.components.trainer import TrainerDriver
from pixelrail.modules.backbones.weights import find_weights, resolve_backbone_name
from pixelrail.modules.inference.devices import prepare_training_devices
from pixelrail.modules.training.backbone_setup import choose_feature_settings
from pixelrail.modules.training.task_support import create_supported_task
from pixelrail.runtime import progress
from pixelrail.runtime.hardware import release_memory
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.records.dataset import AUDIT_FILE, SPLITS, Audit
from pixelrail.schema.records.features import FEATURE_SETTINGS_FILE

# Settings that a task may reject, which is better done before the backbone runs.
TASK_DEPENDENT_KEYS = ("train.loss", "train.metrics", "train.false_positive_rate", "tune.trials")


class FeatureExtraction(base.BeamComponent):
    NODE_ID = NodeId.FEATURE_EXTRACTION
    SPEC_CLASS = base.make_spec_class(
        {"examples": standard_artifacts.Examples, "audit": ImageAudit}, {"features": ImageFeatures}
    )
    CONFIG_KEYS = ("preprocess", "limits", "model", *TASK_DEPENDENT_KEYS)
    DRIVER_CLASS = TrainerDriver

    @staticmethod
    def execute(execution: base.Execution) -> None:
        config, inputs, output = execution.config, execution.inputs, execution.outputs["features"]
        audit, cache = Audit.read(inputs["audit"] / AUDIT_FILE), execution.output_directory.cache
        task = create_supported_task(config, audit)
        if config.model.custom:  # it has no frozen backbone
            return
        prepare_training_devices()
        weights, examples = find_weights(resolve_backbone_name(config)), inputs["examples"]
        settings = choose_feature_settings(config, task, weights, examples, inputs["audit"], cache)
        release_memory()  # of the backbones at each input size
        task = copy.replace(task, selected_size=settings.backbone_size)
        image_count = sum(getattr(audit.counts, split) for split in SPLITS)
        with progress.show_bar("Extracting features", image_count):
            arguments = task, weights, settings.precision, cache
            extract_features(*arguments, examples, output, execution.make_pipeline)
        release_memory()
        settings.write(output / FEATURE_SETTINGS_FILE)
