import pytest

from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.evaluation.gate import evaluate_gate
from pixelrail.modules.evaluation.operating_targets import resolve_targets
from pixelrail.modules.tasks.classification.evaluation import evaluate_label
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.config.sections import Config
from pixelrail.schema.records.model_card import ModelCard

EVALUATION = get_task("classify").evaluation
CONFIG = Config(data={"path": "."}, gate={"min_recall": {"a": 0.95}})
TARGETS = resolve_targets(CONFIG, "ab")
# Each image is three letters: its class, the candidate's prediction and the champion's.
TRADE_OFF = ["aaa"] * 90 + ["aab"] * 10 + ["bbb"] * 70 + ["bab"] * 30


def run_gate(images, **champion_fields):
    candidate, champion = (
        ModelCard.model_construct(task="classify", classes=("a", "b"), settings={}, **fields)
        for fields in (
            {"model_id": "new", "training_id": "weights", "operating_targets": TARGETS},
            {"model_id": "old", "operating_targets": TARGETS} | champion_fields,
        )
    )
    baseline, accumulator = (
        Baseline.from_cards(champion, candidate, CONFIG.data),
        PairedAccumulator(EVALUATION),
    )
    for index, (truth, *predictions) in enumerate(images):
        new, old = (evaluate_label(str(index), truth, name, 0.9, False) for name in predictions)
        accumulator.add(PairedResult.from_results(new, old, baseline.class_names))
    return evaluate_gate(CONFIG, EVALUATION, "ab", baseline, accumulator.compute_comparison(), {})


# For 100 images at a recall of 0.95, P(11 or more misses) is 0.011, and P(12 or more) is 0.004.
@pytest.mark.parametrize(
    ("miss_count", "expected"), [(5, "pushed"), (6, "held"), (11, "held"), (12, "refused")]
)
def test_evaluate_gate_checks_recall_target(miss_count, expected):
    verdict = run_gate(["abb"] * miss_count + ["aaa"] * (100 - miss_count) + ["bbb"] * 100)
    assert verdict.state == expected
    assert verdict.target_results[0].value == (100 - miss_count) / 100


def test_evaluate_gate_pushes_same_weights_with_new_targets():
    verdict = run_gate(TRADE_OFF, training_id="weights", operating_targets={})
    assert (verdict.state, verdict.accumulated_drop) == ("pushed", 0)
    assert "from 0.950 to 0.850" in verdict.notes[0]


def test_evaluate_gate_holds_new_targets_that_collapse_another_class():
    images = ["aaa"] * 100 + ["bbb"] * 40 + ["bab"] * 60
    assert run_gate(images, training_id="weights", operating_targets={}).state == "held"


@pytest.mark.parametrize("targets", [{}, TARGETS])
def test_evaluate_gate_refuses_worse_weights_whatever_the_targets(targets):
    assert run_gate(TRADE_OFF, operating_targets=targets).state == "refused"


def test_evaluate_gate_holds_better_score_of_new_weights_and_new_targets():
    images = ["aaa"] * 100 + ["bbb"] * 90 + ["bba"] * 10
    assert run_gate(images).state == "pushed"
    assert run_gate(images, operating_targets={}).state == "held"
