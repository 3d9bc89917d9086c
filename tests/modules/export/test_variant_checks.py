"""Inject faults into the ONNX file of a real version, and expect only that variant to fail."""

import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from upath import UPath

from pixelrail.components.evaluator import beam_scoring
from pixelrail.components.evaluator.variant_verdicts import (
    describe_exclusions,
    select_champion_variant,
)
from pixelrail.data.images.probe_images import generate_probe_images
from pixelrail.modules.export import variant_checks
from pixelrail.modules.export.parity import run_saved_model
from pixelrail.modules.export.probe_check import find_probe_mismatch
from pixelrail.modules.export.variant_checks import (
    add_onnx_variants,
    check_variants,
    summarize_distances,
)
from pixelrail.modules.inference import shared_backends
from pixelrail.modules.inference.backend import open_backend
from pixelrail.schema.records.model_card import (
    ONNX_ERROR_FILE,
    ONNX_FILES,
    ModelCard,
    ProbeSet,
    VariantCard,
    rank_variants,
)

PROBES, FLOAT32_FILE = "assets.extra/probes.json", ONNX_FILES["onnx-float32"]


@pytest.fixture(scope="module")
def original(classification_run):
    path = UPath(classification_run.out) / "serving/1"
    model = shared_backends.load_saved_model(path)
    outputs = run_saved_model(model, generate_probe_images())
    return SimpleNamespace(path=path, model=model, outputs=outputs)


@pytest.fixture
def version(original, tmp_path, monkeypatch):
    """A copy that shares the loaded SavedModel."""
    for module in (shared_backends, variant_checks):
        monkeypatch.setattr(module, "load_saved_model", lambda directory: original.model)
    return UPath(shutil.copytree(original.path, tmp_path / "version"))


def edit_output(version, name, op_type, operand):
    """Apply an op to one output of the graph, and leave the other outputs unchanged."""
    model = onnx.load(str(version / FLOAT32_FILE))
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["original" if each == name else each for each in names]
    model.graph.initializer.append(onnx.numpy_helper.from_array(operand, "operand"))
    model.graph.node.append(onnx.helper.make_node(op_type, ["original", "operand"], [name]))
    onnx.save(model, str(version / FLOAT32_FILE))


def check_version(version, original):
    return check_variants(version, ProbeSet.read(version / PROBES), original.outputs)


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_run_gates_and_publishes_onnx_variant(get_trained_run, task):
    run = get_trained_run(task)
    path = UPath(run.out) / "serving/1"
    card = ModelCard.from_saved_model(path)
    variant, float32 = card.variants["onnx-float32"], card.variants["float32"]
    assert variant.passed, variant.reason
    assert variant.value == pytest.approx(float32.value, abs=0.02)
    assert variant.size_bytes == (path / FLOAT32_FILE).stat().st_size
    assert run.result["variants"]["onnx-float32"] == variant.model_dump()
    assert find_probe_mismatch(open_backend(path, "onnx-float32"), path / PROBES) is None


@pytest.mark.parametrize(
    ("output", "op_type", "operand", "expected_reason"),
    [
        ("pixels", "Gather", np.array([0]), "Its pixels for orientation-1.jpg differ"),
        ("pixels", "BitwiseXor", np.array(8, np.uint8), "by 8.0/255"),
        ("probabilities", "Mul", np.array(0.5, np.float32), "Its predictions differ"),
        ("features", "Mul", np.array(np.nan, np.float32), "Its features differ"),
    ],
)
def test_check_variants_excludes_variant_that_differs(
    version, original, output, op_type, operand, expected_reason
):
    edit_output(version, output, op_type, operand)
    cards, probes = check_version(version, original)
    assert expected_reason in cards["onnx-float32"].reason
    assert (cards["onnx-float32"].passed, cards["float32"].passed) == (False, True)
    assert not probes.variants


@pytest.mark.parametrize(
    ("variant", "probe_outlier_count", "image_distances", "expected"),
    [
        ("onnx-float32", 2, [0] * 5, 0),
        ("onnx-float32", 4, [0] * 5, 0.4),
        ("onnx-int8", 9, [0, 0, 0, 0.4, 0.4], 0),
        ("onnx-int8", 11, [0] * 5, 0.4),
        ("onnx-int8", 0, [0, 0, 0.4, 0.4, 0.4], 0.4),
        ("onnx-int8", 11, [], 0.4),
    ],
)
def test_summarize_distances_allows_int8_more_outliers_among_probes(
    variant, probe_outlier_count, image_distances, expected
):
    probe_distances = [0.4] * probe_outlier_count + [0] * (20 - probe_outlier_count)
    assert summarize_distances(probe_distances + image_distances, 20, variant) == expected


def test_check_variants_excludes_int8_with_wrong_predictions(version, original):
    edit_output(version, "probabilities", "Mul", np.array(0, np.float32))
    shutil.copy(version / FLOAT32_FILE, version / ONNX_FILES["onnx-int8"])
    cards, _ = check_version(version, original)
    assert "Its predictions differ" in cards["onnx-int8"].reason


def test_check_variants_excludes_only_corrupt_file(version, original):
    (version / ONNX_FILES["onnx-int8"]).write_bytes(b"corrupt")
    cards, probes = check_version(version, original)
    assert cards["onnx-int8"].reason.startswith("It could not be run")
    assert list(probes.variants) == ["onnx-float32"]


def test_check_variants_reports_failed_conversion(version, original):
    (version / FLOAT32_FILE).unlink()
    (version / ONNX_ERROR_FILE).write_text("ONNX has no equivalent of Lgamma")
    assert list(describe_exclusions(check_version(version, original)[0])) == [
        "Not served as onnx-float32. It was not converted: ONNX has no equivalent of Lgamma."
    ]


@pytest.mark.parametrize(("factor", "is_detected"), [(1.001, False), (1.2, True)])
def test_find_probe_mismatch_compares_features(version, factor, is_detected):
    edit_output(version, "features", "Mul", np.array(factor, np.float32))
    reason = find_probe_mismatch(open_backend(version, "onnx-float32"), version / PROBES)
    assert ("its features" in (reason or "")) == is_detected
    assert not is_detected or select_champion_variant(version) != "onnx-float32"


def test_select_champion_variant_skips_corrupt_file(version):
    card = ModelCard.from_saved_model(version)
    variants = card.variants | {"onnx-float32": VariantCard(passed=True, latency_ms=0.001)}
    card.model_copy(update={"variants": variants}).write(version / "assets.extra/card.json")
    assert select_champion_variant(version) == "onnx-float32"
    (version / FLOAT32_FILE).write_bytes(b"corrupt")
    assert select_champion_variant(version) != "onnx-float32"


def test_add_onnx_variants_upgrades_old_card_and_excludes_int8(version):
    shutil.copy(version / FLOAT32_FILE, version / ONNX_FILES["onnx-int8"])
    old_probes = ProbeSet(probes=ProbeSet.read(version / PROBES).probes)
    old_probes.write(version / PROBES)
    card, probes = add_onnx_variants(version)
    assert {"float32", "onnx-float32"} <= set(card.list_passed_variants())
    assert not card.variants["onnx-int8"].passed
    assert (probes.probes, list(probes.variants)) == (old_probes.probes, ["onnx-float32"])


def test_score_batch_records_onnx_failure(version, tmp_path):
    (version / FLOAT32_FILE).write_bytes(b"corrupt")
    spec = beam_scoring.EvaluationSpec(
        candidate=version,
        champion=None,
        champion_class_names={},
        champion_variant="float32",
        variants=("float32", "onnx-float32"),
        slices=(),
        cache=UPath(tmp_path) / "cache",
    )
    row = {"id": b"a", "name": b"a.jpg", "label": b"rust", "image": generate_probe_images()[0][1]}
    score_batch = beam_scoring._ScoreBatchFn(spec)
    score_batch.setup()
    (extracts,) = score_batch.process([row | {beam_scoring.SOURCE_ID: b"a"}])
    scored = extracts[beam_scoring.SCORED_KEY]
    assert (list(scored.pairs), list(scored.failures)) == (["float32"], ["onnx-float32"])


@pytest.mark.parametrize(
    ("bfloat16_ms", "int8_ms", "expected"),
    [(90, 95, "onnx-float32"), (90, 60, "onnx-int8"), (30, 60, "bfloat16")],
)
def test_rank_variants_prefers_onnx_float32_unless_clearly_slower(bfloat16_ms, int8_ms, expected):
    variants = {
        "float32": VariantCard(passed=False, latency_ms=1),
        "bfloat16": VariantCard(passed=True, latency_ms=bfloat16_ms),
        "onnx-float32": VariantCard(passed=True, latency_ms=100),
        "onnx-int8": VariantCard(passed=True, latency_ms=int8_ms),
    }
    assert rank_variants(variants)[0] == expected
