"""Apply the gate to each variant's scores, and choose the champion's variant."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from upath import UPath

from pixelrail.components.evaluator.beam_scoring import OVERALL
from pixelrail.components.evaluator.tfma_metric import SliceResult, get_float32_key
from pixelrail.modules.evaluation.variant_rules import find_drop_from_float32, find_gate_failure
from pixelrail.modules.export.probe_check import find_probe_mismatch
from pixelrail.modules.inference.model_files import get_asset_path
from pixelrail.modules.inference.shared_backends import load_backend
from pixelrail.runtime.hardware import has_bfloat16
from pixelrail.schema.config.sections import GateConfig
from pixelrail.schema.records.evaluation import Comparison, Verdict
from pixelrail.schema.records.model_card import (
    ONNX_FILES,
    PROBES_FILE,
    ModelCard,
    VariantCard,
    VariantName,
    rank_variants,
)

type VariantCards = dict[VariantName, VariantCard]


def select_champion_variant(version: UPath) -> VariantName:
    """Return the variant that this machine would serve from the `version` directory."""
    probes_path = get_asset_path(version, PROBES_FILE)
    for variant in ModelCard.from_saved_model(version).list_passed_variants():
        if variant == "float32" or (variant == "bfloat16" and has_bfloat16()):
            return variant
        with contextlib.suppress(Exception):  # a missing or corrupt ONNX file is not served either
            if variant in ONNX_FILES:
                backend = load_backend(version, variant)
                if not find_probe_mismatch(backend, probes_path):
                    return variant
    return "float32"


def gate_variants(
    cards: VariantCards,
    results: Mapping[str, SliceResult],
    apply_gate: Callable[[Comparison | None, dict[str, Comparison]], Verdict],
    gate: GateConfig,
) -> tuple[Verdict, VariantCards]:
    """Return the model's verdict, usually float32's, and `cards` with each variant's result."""

    def get_comparisons(key: str) -> tuple[Comparison | None, dict[str, Comparison]]:
        slices = {
            name: result.comparisons[key]
            for name, result in results.items()
            if key in result.comparisons
        }
        return slices.pop(OVERALL, None), slices

    verdicts = {name: apply_gate(*get_comparisons(name)) for name in cards if cards[name].passed}
    failures = results[OVERALL].failures if OVERALL in results else {}
    cards = dict(cards)
    for name, verdict in verdicts.items():
        reason = failures.get(name) or find_gate_failure(verdict, verdicts["float32"])
        overall, slices = get_comparisons(get_float32_key(name))
        if overall and not reason:
            reason = find_drop_from_float32(overall, slices, gate)
        if verdict.overall and name not in failures:
            cards[name] = cards[name].model_copy(update={"value": verdict.overall.candidate.value})
        if reason:
            cards[name] = cards[name].exclude(reason)
    # The next candidate is compared with the served variant, so the drop budget follows that one.
    served = verdicts[next(iter(rank_variants(cards)), "float32")]
    if served.blessed and verdicts["float32"].state == "held":
        return served, cards  # or one image that int8 happens to get right holds every retrain
    update = {"accumulated_drop": served.accumulated_drop}
    return verdicts["float32"].model_copy(update=update), cards


def describe_exclusions(cards: VariantCards) -> Iterator[str]:
    """Yield a note for each variant that is not served."""
    return (f"Not served as {name}. {card.reason}" for name, card in cards.items() if card.reason)
