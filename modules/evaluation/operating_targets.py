"""Match `gate.min_recall` and `gate.min_precision` to a dataset."""

import math
from collections.abc import Iterator, Mapping, Sequence

from pixelrail.data.audit.splits import SPLIT_FRACTIONS
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.dataset import Audit
from pixelrail.schema.records.operating_points import (
    MIN_CONFIDENCE,
    OperatingTarget,
    count_required_sources,
)

type Minimums = dict[str, float]


def resolve_targets(config: Config, classes: Sequence[str]) -> dict[str, OperatingTarget]:
    """Return the targets by class, in the spelling and the order of `classes`.

    Raises:
        UsageError: A name is not in `classes`.
    """
    recall = _match_names("min_recall", config.gate.min_recall, classes)
    precision = _match_names("min_precision", config.gate.min_precision, classes)
    return {
        name: OperatingTarget(min_recall=recall.get(name), min_precision=precision.get(name))
        for name in classes
        if name in recall or name in precision
    }


def list_sample_shortfalls(config: Config, audit: Audit) -> Iterator[str]:
    """Yield a reason for each target that `eval` has too few independent images to show."""
    for name, target in resolve_targets(config, audit.classes).items():
        count = audit.eval_source_counts.get(name, 0)
        for metric, minimum in target.get_minimums().items():
            if count >= (required_count := count_required_sources(minimum)):
                continue
            total_count = math.ceil(required_count / SPLIT_FRACTIONS["eval"])
            highest = math.floor(1000 * (1 - MIN_CONFIDENCE) ** (1 / count)) / 1000 if count else 0
            yield (
                f"gate.min_{metric} for {name} ({minimum:g}) needs {required_count:,} independent "
                f"images of that class in `eval`, which has {count:,}. With the default split, "
                f"that is about {total_count:,} in all; copies count as one. Add images, or "
                + (f"lower the target to {highest:g}." if count else "remove the target.")
            )


def _match_names(key: str, minimums: Mapping[str, float], classes: Sequence[str]) -> Minimums:
    matched: Minimums = {}
    for spelling, name in match_class_names(minimums, classes, {}).items():
        if name not in classes:
            raise UsageError(
                f"gate.{key}: the data has no class `{name}`. It has: {format_name_list(classes)}."
            )
        if matched.setdefault(name, minimums[spelling]) != minimums[spelling]:
            raise UsageError(f"gate.{key} gives the class `{name}` two minimums. Remove one.")
    return matched
