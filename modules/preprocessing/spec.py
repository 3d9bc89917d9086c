"""Build the preprocessing spec of a new model."""

from pixelrail.data.rasters.blocks import set_tile
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.config.sections import Config
from pixelrail.schema.records.dataset import Audit
from pixelrail.schema.records.preprocessing import FULL_COLOR_MANAGEMENT, PreprocessingSpec


def build_preprocessing_spec(config: Config, audit: Audit) -> PreprocessingSpec:
    """Combine the task's geometry with the limits and the value range of the audited data."""
    geometry = get_task(audit.task).targets.resolve_preprocessing(set_tile(config, audit.tile))
    return geometry.model_copy(
        update={
            "decoded_megapixels": config.limits.decoded_megapixels,
            **FULL_COLOR_MANAGEMENT,
            "value_range": audit.value_range,
        }
    )
