"""The rules that a variant must meet on `test` to be served. docs/gate.md states them."""

from collections.abc import Mapping

from pixelrail.modules.evaluation.regression_rules import (
    MIN_SUBSET_DROP,
    find_subset_drops,
    format_changes,
    get_p_value,
)
from pixelrail.modules.evaluation.significance import TOLERANCE
from pixelrail.schema.config.sections import GateConfig
from pixelrail.schema.records.evaluation import Comparison, Verdict

MAX_VARIANT_DROP = 0.005
# Lenient, because a wrong exclusion only costs speed. It takes 3 worse sources and none better.
VARIANT_ALPHA = 0.15
NOISE_ERROR_COUNT = 2  # in the task's `support_unit`


def find_gate_failure(verdict: Verdict, float32_verdict: Verdict) -> str | None:
    """Return why a variant fails the gate's own rules. It may be held if float32 is held too."""
    if reasons := float32_verdict.reasons or verdict.reasons:
        return "The model was refused." if float32_verdict.reasons else reasons[0]
    if len(verdict.hold_reasons) > len(float32_verdict.hold_reasons):
        return " ".join(verdict.hold_reasons)
    return None


def find_drop_from_float32(
    overall: Comparison, slices: Mapping[str, Comparison], gate: GateConfig
) -> str | None:
    """Return how a variant is materially worse than float32, the `champion` of each comparison."""
    if not (overall.champion and overall.shared):
        return None
    before, after, changes = overall.champion.value, overall.shared.value, overall.changes
    # The sign test ignores the size of each change, so a large drop needs no significance.
    support = sum(overall.shared.support.values()) or overall.shared.image_count
    max_noise = max(MIN_SUBSET_DROP, NOISE_ERROR_COUNT / support)
    is_significant = get_p_value(changes) < VARIANT_ALPHA
    if before - after > (MAX_VARIANT_DROP if is_significant else max_noise) + TOLERANCE:
        return f"It scores {after:.3f} where float32 has {before:.3f} ({format_changes(changes)})."
    drops = find_subset_drops(overall, slices, gate)
    return f"{drops[0].removesuffix('.')}, compared with float32." if drops else None
