import functools

import pytest

from pixelrail.components.evaluator.beam_scoring import OVERALL
from pixelrail.components.evaluator.tfma_metric import SliceResult, get_float32_key
from pixelrail.components.evaluator.variant_verdicts import gate_variants
from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.evaluation.gate import evaluate_gate
from pixelrail.modules.tasks.classification.evaluation import evaluate_label
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.config.sections import Config
from pixelrail.schema.records.model_card import VariantCard

EVALUATION = get_task("classify").evaluation


def compare_models(error_count, baseline_error_count):
    """Each model is wrong on its first images, of 100."""
    accumulator = PairedAccumulator(EVALUATION)
    for index in range(100):
        result, baseline = (
            evaluate_label(
                str(index), "ab"[index % 2], "ab"[(index + (index < count)) % 2], 1, False
            )
            for count in (error_count, baseline_error_count)
        )
        accumulator.add(PairedResult(result, result, baseline))
    return accumulator.compute_comparison()


def run_gate(champion_errors, float32_errors, int8_errors, failures=None, **gate):
    comparisons = {
        "float32": compare_models(float32_errors, champion_errors),
        "onnx-int8": compare_models(int8_errors, champion_errors),
        get_float32_key("onnx-int8"): compare_models(int8_errors, float32_errors),
    }
    result = SliceResult(comparisons=comparisons, error_examples=(), failures=failures or {})
    config, baseline = Config(data={"path": "."}, gate=gate), Baseline({"a": "a", "b": "b"})
    cards = dict.fromkeys(("float32", "onnx-int8"), VariantCard(passed=True, latency_ms=1))
    apply_gate = functools.partial(evaluate_gate, config, EVALUATION, "ab", baseline)
    return gate_variants(cards, {OVERALL: result}, apply_gate, config.gate)


@pytest.mark.parametrize(
    ("error_counts", "options", "expected_reason"),
    [
        ((10, 5, 6), {}, None),
        ((10, 5, 9), {}, "where float32 has 0.950"),
        ((5, 5, 6), {}, "where the served model has 0.950"),
        ((10, 5, 6), {"min": 0.95}, "under gate.min"),
        ((10, 5, 5), {"failures": {"onnx-int8": "It could not be run."}}, "could not be run"),
    ],
)
def test_gate_variants_excludes_variant_but_pushes_model(error_counts, options, expected_reason):
    verdict, cards = run_gate(*error_counts, **options)
    assert (verdict.state, cards["float32"].passed, cards["float32"].value) == (
        "pushed",
        True,
        0.95,
    )
    assert cards["onnx-int8"].passed == (expected_reason is None)
    assert (expected_reason or "") in (cards["onnx-int8"].reason or "")


def test_gate_variants_passes_no_variant_of_refused_model():
    verdict, cards = run_gate(5, 20, 5)
    assert verdict.state == "refused"
    assert not any(card.passed for card in cards.values())


def test_gate_variants_accumulates_drop_of_served_variant():
    verdict, _ = run_gate(5, 6, 7, max_drop=0.05)
    assert verdict.accumulated_drop == pytest.approx(0.02)


@pytest.mark.parametrize(("int8_errors", "expected_state"), [(5, "pushed"), (6, "held")])
def test_gate_variants_pushes_if_served_variant_matches_champion(int8_errors, expected_state):
    verdict, _ = run_gate(5, 6, int8_errors)
    assert verdict.state == expected_state
