"""ChampionCheck: compare the dataset with the one that the served version was trained on."""

import json
from collections.abc import Iterator

from tensorflow_metadata.proto.v0.statistics_pb2 import (
    DatasetFeatureStatisticsList,
    FeatureNameStatistics,
)
from tfx.types import standard_artifacts
from upath import UPath

from pixelrail.components import base
from pixelrail.components.artifacts import DataNotes, ImageAudit
from pixelrail.components.validation.schemas import STATISTICS_FILE, read_statistics
from pixelrail.data.audit.auditor import check_config_fits_data
from pixelrail.modules.evaluation.operating_targets import list_sample_shortfalls
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.feature_keys import get_split_directory
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import AUDIT_FILE, NOTES_FILE, Audit

NUMERIC_FEATURES = ("brightness", "sharpness", "megapixels", "aspect")
CATEGORICAL_FEATURES = ("label", "format")
# A shift of a mean is reported only if it exceeds both thresholds.
MIN_EFFECT_SIZE = 0.5
MIN_RELATIVE_SHIFT = 0.05
MIN_FREQUENCY_SHIFT = 0.15  # in the fraction of images that have a label or a format


def compare_with_champion(
    audit: Audit, statistics: UPath, config: Config, output_directory: OutputDirectory
) -> list[str]:
    """Return notes on the differences. Raise `DataRejectedError` if the gate cannot assess one."""
    if (version := output_directory.get_served_version()) is None:
        return []
    card = output_directory.read_card(version)
    if card.task == audit.task:
        get_task(audit.task).targets.check_champion(card, version, audit, config.data)
    # A cached audit may predate the champion, which was then trained on this same data.
    data_changes = audit.data_changes if audit.baseline == card.data_fingerprint else ()
    if data_changes and not config.gate.accept_data_change:
        raise DataRejectedError(
            *data_changes,
            f"The test split cannot evaluate this change since version {version}. If it is "
            "intended, run again with --accept-data-change.",
        )
    notes = [f"Accepted data change: {change}" for change in data_changes]
    known_classes = match_class_names(card.classes, audit.classes, config.data.class_map).values()
    if added := [name for name in audit.classes if name not in known_classes]:
        notes.append(f"New classes since version {version}: {format_name_list(added)}.")
    champion_path = output_directory.root / card.artifact / STATISTICS_FILE
    if champion_path.exists():  # `prune` may have removed it
        current = read_statistics(get_split_directory(statistics, "train") / STATISTICS_FILE)
        shifts = describe_shifts(read_statistics(champion_path), current)
        notes += [f"The data has shifted since version {version}: {shift}." for shift in shifts]
    return notes


def describe_shifts(
    before: DatasetFeatureStatisticsList, after: DatasetFeatureStatisticsList
) -> Iterator[str]:
    """Yield a message for each mean or value frequency whose shift exceeds its threshold."""
    old, new = ({f.path.step[0]: f for f in s.datasets[0].features} for s in (before, after))
    for name in (name for name in NUMERIC_FEATURES if name in old and name in new):
        old_mean, new_mean = old[name].num_stats.mean, new[name].num_stats.mean
        shift, std_dev = abs(new_mean - old_mean), old[name].num_stats.std_dev
        if shift > max(MIN_EFFECT_SIZE * std_dev, MIN_RELATIVE_SHIFT * old_mean):
            yield f"mean {name} went from {old_mean:.3g} to {new_mean:.3g}"
    for name in (name for name in CATEGORICAL_FEATURES if name in old and name in new):
        old_fractions, new_fractions = _compute_fractions(old[name]), _compute_fractions(new[name])
        for value in sorted(old_fractions | new_fractions):
            start, end = old_fractions.get(value, 0), new_fractions.get(value, 0)
            if abs(end - start) > MIN_FREQUENCY_SHIFT:
                yield f"{name} `{value}` went from {start:.0%} to {end:.0%} of the images"


def _compute_fractions(feature: FeatureNameStatistics) -> dict[str, float]:
    stats = feature.string_stats
    total = stats.common_stats.num_non_missing
    return {bucket.label: bucket.sample_count / total for bucket in stats.rank_histogram.buckets}


class ChampionDriver(base.CacheKeyDriver):
    def compute_cache_key(self, config: Config, output_directory: OutputDirectory) -> str:
        """Include the model id, since versions restart at 1 if `serving/` is deleted."""
        if (version := output_directory.get_served_version()) is None:
            return "none"
        return f"{version} {output_directory.read_card(version).model_id}"


class ChampionCheck(base.Component):
    NODE_ID = NodeId.CHAMPION_CHECK
    SPEC_CLASS = base.make_spec_class(
        {"audit": ImageAudit, "statistics": standard_artifacts.ExampleStatistics},
        {"notes": DataNotes},
    )
    CONFIG_KEYS = (
        "limits",
        "preprocess",
        "gate.slices",
        "gate.accept_data_change",
        "gate.min_recall",
        "gate.min_precision",
    )
    DRIVER_CLASS = ChampionDriver

    @staticmethod
    def execute(execution: base.Execution) -> None:
        config, audit = execution.config, Audit.read(execution.inputs["audit"] / AUDIT_FILE)
        # Checked here because no node reads this output, so a config change leaves them cached.
        check_config_fits_data(config, audit, get_task(audit.task).targets)
        if shortfalls := list(list_sample_shortfalls(config, audit)):
            raise DataRejectedError(*shortfalls)
        notes = compare_with_champion(
            audit, execution.inputs["statistics"], config, execution.output_directory
        )
        write_atomically(execution.outputs["notes"] / NOTES_FILE, json.dumps(notes).encode())
