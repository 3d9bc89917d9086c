import itertools
from dataclasses import replace

import numpy as np
import pytest

from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.evaluation.gate import evaluate_gate
from pixelrail.modules.evaluation.variant_rules import find_gate_failure
from pixelrail.modules.tasks.classification.evaluation import evaluate_label
from pixelrail.modules.tasks.registry import get_task
from pixelrail.modules.tasks.segmentation.evaluation import evaluate_mask
from pixelrail.schema.config.sections import Config
from pixelrail.schema.records.model_card import ModelCard

# Each image is three letters: its class, the candidate's prediction and the champion's.
BOTH_CORRECT = ["aaa"] * 50 + ["bbb"] * 50


LABELS, MASKS = get_task("classify").evaluation, get_task("segment").evaluation


def make_card(model_id, classes, task="classify", **fields):
    return ModelCard.model_construct(
        model_id=model_id, task=task, classes=tuple(classes), settings={}, **fields
    )


def compare_images(images, baseline, sources=None):
    accumulator = PairedAccumulator(LABELS)
    for index, (truth, *predictions) in enumerate(images):
        candidate, champion = (
            replace(
                evaluate_label(str(index), truth, prediction, 0.9, False),
                source_id=sources and sources[index],
            )
            for prediction in predictions
        )
        is_compared = baseline and baseline.is_comparable
        accumulator.add(
            PairedResult.from_results(candidate, champion, baseline.class_names)
            if is_compared
            else PairedResult(candidate)
        )
    return accumulator.compute_comparison()


def run_gate(images, classes="ab", champion="ab", *, data=None, subsets=None, sources=None, **gate):
    config = Config(data={"path": "."} | (data or {}), gate=gate)
    if isinstance(champion, str):
        champion = make_card("old", champion)
    baseline = champion and Baseline.from_cards(champion, make_card("new", classes), config.data)
    slices = {name: compare_images(item, baseline) for name, item in (subsets or {}).items()}
    return evaluate_gate(
        config, LABELS, classes, baseline, compare_images(images, baseline, sources), slices
    )


def test_evaluate_gate_pushes_equal_model():
    verdict = run_gate(BOTH_CORRECT)
    assert (verdict.state, verdict.blessed, verdict.notes) == ("pushed", True, ())


@pytest.mark.parametrize("adds_class", [False, True])
@pytest.mark.parametrize(
    ("lost_count", "expected"), [(0, "pushed"), (1, "held"), (6, "held"), (7, "refused")]
)
def test_evaluate_gate_applies_one_rule_with_or_without_new_class(adds_class, lost_count, expected):
    images = BOTH_CORRECT + ["aba"] * lost_count + ["cca"] * 50 * adds_class
    verdict = run_gate(images, "abc" if adds_class else "ab")
    assert (verdict.state, verdict.blessed) == (expected, expected == "pushed")


def test_evaluate_gate_enforces_gate_min():
    images = [*BOTH_CORRECT[1:], "abb"]
    assert run_gate(images, min=0.99).state == "pushed"
    assert run_gate(images, min=0.995).reasons == (
        "Its accuracy is 0.990, under gate.min (0.995).",
    )


def test_evaluate_gate_compares_classes_in_another_letter_case():
    images = ["AAa"] * 35 + ["BBb"] * 35 + ["ABa", "BAb"] * 10 + ["ABb", "BAa"] * 5
    verdict = run_gate(images, "AB", "ab", data={"classes": ["A", "B"]})
    assert verdict.state == "refused"
    assert "0.700 where the served model has 0.900" in verdict.reasons[0]


def test_evaluate_gate_refuses_class_lost_to_its_misspelling_on_three_images():
    images = BOTH_CORRECT + ["cdc"] * 3 + ["ddc"] * 9 + ["aab"] * 6
    (reason,) = run_gate(images, "abcd", "abc").reasons
    assert reason.startswith("The class c collapsed from 1.000 to 0.000")


@pytest.mark.parametrize("lost", [["cac"], ["cac"] * 2, ["cac", "ccc"]])
def test_evaluate_gate_holds_collapse_on_few_images_despite_max_drop(lost):
    verdict = run_gate(BOTH_CORRECT + lost + ["aab"] * 6, "abc", "abc", max_drop=1)
    assert verdict.state == "held" and "class c collapsed" in verdict.hold_reasons[0]


def test_evaluate_gate_refuses_significant_class_drop_despite_overall_gain():
    (reason,) = run_gate(BOTH_CORRECT + ["aab"] * 30 + ["bab"] * 12).reasons
    assert reason.startswith("The class b dropped from 1.000 to 0.806")


def test_evaluate_gate_gates_only_named_slices():
    night = ["aba"] * 2 + ["bab"] * 2
    images = BOTH_CORRECT + night + ["aab"] * 2 + ["bba"] * 2
    (reason,) = run_gate(images, subsets={"shift=night": night}, slices=["shift"]).reasons
    assert reason.startswith("The slice shift=night collapsed")
    assert run_gate(images, subsets={"shift=night": night}).state == "pushed"
    assert run_gate(images, subsets={"shift=night": night[:2]}, slices=["shift"]).state == "held"


MERGED = ["aaa"] * 50 + ["bbb"] * 22 + ["bbc"] * 21 + ["bab"] * 3 + ["bac"] * 4


def test_evaluate_gate_compares_merged_classes_through_class_map():
    verdict = run_gate(MERGED, "ab", "abc", data={"class_map": {"C": "b"}})
    assert (verdict.overall.champion.value, verdict.overall.shared.value) == (1, 0.93)
    assert verdict.state == "refused"


def test_evaluate_gate_holds_merge_that_class_map_omits():
    verdict = run_gate(MERGED, "ab", "abc", data={"classes": ["a", "b"]})
    assert verdict.state == "held" and "data.class_map" in verdict.hold_reasons[0]


def test_evaluate_gate_holds_rename_that_class_map_omits():
    images = BOTH_CORRECT + ["zzc"] * 10
    assert run_gate(images, "abz", "abc", data={"classes": list("abz")}).state == "held"
    assert run_gate(images, "abz", "abc", data={"class_map": {"c": "z"}}).state == "pushed"


def test_evaluate_gate_refuses_removed_class_unless_data_classes_is_set():
    assert "lacks: `c`." in run_gate(BOTH_CORRECT, champion="abc").reasons[0]
    assert run_gate(BOTH_CORRECT, champion="abc", data={"classes": ["a", "b"]}).state == "pushed"


@pytest.mark.parametrize(
    ("max_drop", "expected"), [(0, [False] * 5), (0.05, [True, False, False, False, False])]
)
def test_evaluate_gate_does_not_let_five_drops_add_up(max_drop, expected):
    champion, pushes = make_card("old", "ab"), []
    for new_class in "cdefg":
        classes = (*champion.classes, new_class)
        correct = [name * 3 for name in itertools.islice(itertools.cycle(champion.classes), 96)]
        images = correct + ["aba", "bab"] * 2 + [f"{new_class * 2}a"] * 20
        verdict = run_gate(images, classes, champion, max_drop=max_drop)
        pushes.append(verdict.blessed)
        if verdict.blessed:
            champion = make_card("old", classes, accumulated_drop=verdict.accumulated_drop)
    assert pushes == expected


@pytest.mark.parametrize(("gain_count", "expected"), [(0, 0.04), (3, 0.01), (9, 0)])
def test_evaluate_gate_pushes_over_budget_unless_below_and_deducts_gain(gain_count, expected):
    champion = make_card("old", "ab", accumulated_drop=0.04)
    verdict = run_gate(BOTH_CORRECT[gain_count:] + ["aab"] * gain_count, champion=champion)
    assert (verdict.state, verdict.accumulated_drop) == ("pushed", pytest.approx(expected))


@pytest.mark.parametrize(
    ("champion", "cause"),
    [(make_card("old", "ab", "segment"), "task is segment"), (make_card("old", "xy"), "no class")],
)
def test_evaluate_gate_holds_incomparable_champion(champion, cause):
    verdict = run_gate(BOTH_CORRECT, champion=champion, data={"classes": ["a", "b"]})
    assert verdict.state == "held" and cause in verdict.hold_reasons[0]


def test_evaluate_gate_holds_when_champion_scored_no_image():
    baseline = Baseline({"a": "a", "b": "b"})
    overall = compare_images(BOTH_CORRECT, None)
    verdict = evaluate_gate(Config(data={"path": "."}), LABELS, "ab", baseline, overall, {})
    assert verdict.state == "held"


def test_evaluate_gate_needs_no_comparison_for_served_model():
    assert run_gate(BOTH_CORRECT, champion=make_card("new", "ab")).state == "pushed"


def test_evaluate_gate_counts_copies_of_one_source_once():
    images = BOTH_CORRECT + ["aba"] * 8
    assert run_gate(images).state == "refused"
    verdict = run_gate(images, sources=[None] * 100 + ["original"] * 8)
    assert (verdict.state, verdict.overall.changes.worse) == ("held", 1)


@pytest.mark.parametrize("image_count", [15, 20, 40, 80])
def test_evaluate_gate_pushes_perfect_first_model_with_one_minority_image(image_count):
    assert run_gate(["aaa"] * (image_count - 1) + ["bbb"], champion=None).state == "pushed"


@pytest.mark.parametrize(
    "images", [["aaa"] * 95 + ["baa"] * 5, ["aaa"] * 79 + ["baa"], ["aaa", "aaa", "bbb"], ["aaa"]]
)
def test_evaluate_gate_refuses_first_model_that_chance_explains(images):
    assert run_gate(images, champion=None).state == "refused"


def test_evaluate_gate_tests_chance_on_one_image_per_source():
    sources = ["first"] * 50 + ["second"] * 50
    assert run_gate(BOTH_CORRECT, champion=None, sources=sources).state == "refused"


@pytest.mark.parametrize("champion", [None, "ab"])
def test_evaluate_gate_refuses_never_predicted_tenth_class(champion):
    (reason,) = run_gate(["aaa"] * 9 + ["bbb"] * 9 + ["caa"] * 2, "abc", champion).reasons
    assert reason.startswith("The class c has no correct prediction")


def test_evaluate_gate_notes_single_missed_image_and_untested_class():
    verdict = run_gate([*BOTH_CORRECT, "caa"], "abcd", None)
    assert verdict.state == "pushed"
    assert [note.rpartition(" ")[2] for note in verdict.notes] == ["`d`.", "`c`."]


@pytest.mark.parametrize("image_count", [30, 100])
def test_evaluate_gate_refuses_at_most_5_percent_of_equal_retrains(image_count):
    generator, names = np.random.default_rng(0), np.array(list("abcd"))
    refused_count = 0
    for _ in range(400):
        labels = np.arange(image_count) % 4
        is_error = generator.random((2, image_count)) < 0.1
        images = names[np.vstack([labels, (labels + is_error) % 4]).T].tolist()
        refused_count += run_gate(images, "abcd", "abcd").state == "refused"
    assert refused_count <= 20


@pytest.mark.parametrize("finds_foreground", [True, False])
def test_evaluate_gate_refuses_segmenter_that_predicts_only_background(finds_foreground):
    truth, accumulator = np.eye(100, dtype=int), PairedAccumulator(MASKS)
    for index in range(30):
        accumulator.add(
            PairedResult(evaluate_mask(str(index), truth, "ab", truth * finds_foreground, "ab"))
        )
    verdict = evaluate_gate(
        Config(data={"path": "."}), MASKS, "ab", None, accumulator.compute_comparison(), {}
    )
    assert verdict.state == ("pushed" if finds_foreground else "refused")


@pytest.mark.parametrize(
    ("lost_counts", "is_passed"),
    [((0, 0), True), ((0, 1), False), ((1, 1), True), ((1, 9), False), ((9, 0), False)],
)
def test_find_gate_failure_passes_variant_held_only_with_float32(lost_counts, is_passed):
    float32, variant = (run_gate(BOTH_CORRECT[count:] + ["aba"] * count) for count in lost_counts)
    assert (find_gate_failure(variant, float32) is None) == is_passed


@pytest.mark.parametrize(("scratch_count", "is_refused"), [(9, False), (10, True)])
def test_evaluate_gate_refuses_thin_class_that_is_missed_in_ten_sources(scratch_count, is_refused):
    classes, accumulator = ("background", "rust", "scratch"), PairedAccumulator(MASKS)
    predicted = np.repeat([[0], [1]], 100, 1)
    for index in range(30):
        target = predicted.copy()
        target[0, 0] = 2 * (index < scratch_count)
        accumulator.add(
            PairedResult(evaluate_mask(str(index), target, classes, predicted, classes))
        )
    comparison = accumulator.compute_comparison()
    verdict = evaluate_gate(Config(data={"path": "."}), MASKS, classes, None, comparison, {})
    assert verdict.state == ("refused" if is_refused else "pushed")
