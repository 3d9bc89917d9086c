import shutil

import numpy as np
import pytest
from detector_simulation import CLASSES, Detector, compare_detectors, draw_scenes
from history_builder import HistoryBuilder, make_scores, make_thumbnail
from playwright.sync_api import expect, sync_playwright

from pixelrail.modules.tasks.segmentation.evaluation import MaskAccumulator, evaluate_mask
from pixelrail.pipeline.report import write_page, write_report
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.records.dataset import Audit, Finding, SplitCounts
from pixelrail.schema.records.evaluation import Comparison, ErrorExample
from pixelrail.schema.records.model_card import ModelCard, VariantCard
from pixelrail.schema.records.training import Epoch, LabelErrorCandidate, TrainingLog

SPECIAL_CLASS_NAMES = ("<script>document.title=1</script>", "=1+1", "$x^$", "猫", '"><b id="bold">')
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def builder(tmp_path):
    return HistoryBuilder(tmp_path)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def open_page(browser):
    """Open a page at mobile width. It must fit, load every image and request nothing else."""
    page, requested_urls = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("request", lambda request: requested_urls.append(request.url))

    def load_page(path):
        page.goto(path.as_uri(), timeout=0)
        assert requested_urls == [path.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        return page

    yield load_page
    page.close()


def add_complete_run(builder, names):
    """Add a refused run with a champion. Each class is once predicted as the previous one."""
    correct = [(name, name, 3) for name in names]
    incorrect = [(name, names[index - 1], 1) for index, name in enumerate(names)]
    candidate = make_scores((*correct, *incorrect), low_confidence_count=2, low_confidence_errors=1)
    comparison = Comparison(candidate=candidate, shared=candidate, champion=make_scores(correct))
    first, second, jpeg = *names[:2], make_thumbnail()
    epochs = [
        Epoch(phase=phase, train={"loss": 1}, eval={"loss": 2, "accuracy": 1}, seconds=1, best=True)
        for phase in ("head", "finetune")
    ]
    label_error = LabelErrorCandidate(
        name=first, label=first, suggested=second, margin=1, thumbnail=jpeg
    )
    error = ErrorExample(
        name=first, ground_truth=first, prediction=second, score=0.9, thumbnail=jpeg
    )
    findings = [Finding(kind="dark", files=(name,), message=name) for name in names]
    builder.add_run()
    return builder.add_run(
        "refused",
        config={"data": {"path": first}},
        verdict={
            "reasons": (f"{first} dropped.",),
            "overall": comparison,
            "slices": {f"site={first}": comparison},
            "error_examples": (error,),
        },
        training=TrainingLog(epochs=epochs, label_errors=(label_error,)),
        audit=Audit(
            task="classify",
            classes=names,
            counts=SplitCounts(),
            findings=findings,
            thumbnails={first: jpeg},
        ),
    )


def test_report_shows_verdict_then_every_section(builder, open_page):
    page = open_page(
        write_report(builder.output_directory, add_complete_run(builder, ("cat", "dog", "fox")))
    )
    assert page.locator("main > :first-child h1").inner_text() == "The model was refused"
    assert page.locator(".reasons").inner_text() == "cat dropped."
    assert page.locator("section").evaluate_all("all => all.map(each => each.id)") == [
        *("comparison", "training", "confusion", "classes", "slices", "calibration"),
        *("errors", "label-errors", "audit", "dag", "provenance"),
    ]
    cat = page.locator("#classes tr").nth(1).inner_text().split()
    assert cat == ["cat", "4", "75.0%", "75.0%", "75.0%", "100.0%", "\N{MINUS SIGN}25.0"]
    assert page.locator(".matrix tr").nth(1).locator("td").all_inner_texts() == ["3", "", "1"]
    expect(page.locator("#calibration")).to_contain_text("would catch 1 of 3 errors")


def test_report_shows_precision_f1_and_recall_per_class(builder, open_page):
    scores = make_scores((("cat", "cat", 6), ("dog", "cat", 2)))
    run = builder.add_run(verdict={"overall": Comparison(candidate=scores)})
    page = open_page(write_report(builder.output_directory, run))
    assert [row.split() for row in page.locator("#classes tr").all_inner_texts()] == [
        ["Class", "Images", "Precision", "F1", "Recall"],
        ["dog", "2", "\N{EN DASH}", "0.0%", "0.0%"],
        ["cat", "6", "75.0%", "85.7%", "100.0%"],
    ]


def test_report_shows_curves_and_errors_of_detector(builder, open_page):
    generator = np.random.default_rng(0)
    scenes = draw_scenes(generator, 20)
    overall = compare_detectors(*(Detector().predict_scenes(generator, scenes) for _ in range(2)))
    negatives = compare_detectors(
        Detector().predict_scenes(generator, [scenes[0].select_rows(slice(0))])
    )
    error = ErrorExample(
        name="a.jpg", ground_truth="<b>", prediction="", score=0, thumbnail=make_thumbnail()
    )
    slices = {"site=a": overall, "site=without objects": negatives}
    run = builder.add_run(
        verdict={"overall": overall, "slices": slices, "error_examples": (error,)},
        audit=Audit(task="detect", classes=tuple(CLASSES), counts=SplitCounts()),
    )
    page = open_page(write_report(builder.output_directory, run))
    assert page.locator(".tile > span").first.inner_text() == "mAP50-95"
    map50 = overall.candidate.other_metrics["map50"]
    expect(page.locator("#comparison")).to_contain_text(f"Other metrics: mAP50 {map50:.1%}.")
    assert page.locator("#confusion").count() == 0
    assert sorted(page.locator("#precision-recall h3").all_inner_texts()) == list(CLASSES)
    bolt = overall.candidate.class_metrics["bolt"]
    cells = page.locator("#classes tr", has_text="bolt").inner_text().split()
    assert cells[2:5] == [f"{value:.1%}" for value in (bolt.precision, bolt.recall, bolt.f1)]
    assert page.locator("#slices td:first-child").all_inner_texts() == ["site=a"]
    assert page.locator("#errors figcaption div").all_inner_texts() == ["Missed: <b>"]


def test_report_shows_missed_and_falsely_flagged_images(builder, open_page):
    accumulator = MaskAccumulator()
    for index, pair in enumerate([(1, 1), (1, 0), (0, 1), (0, 1), (0, 0)]):
        truth, predicted = (np.array([[0, value]]) for value in pair)
        accumulator.add(evaluate_mask(str(index), truth, "ab", predicted, "ab"))
    run = builder.add_run(
        verdict={"overall": Comparison(candidate=accumulator.compute_scores())},
        audit=Audit(task="segment", classes=("a", "b"), counts=SplitCounts()),
    )
    section = open_page(write_report(builder.output_directory, run)).locator("#image-metrics")
    expect(section).to_contain_text("Missed: 1 of 2 images")
    expect(section).to_contain_text("Falsely flagged: 2 of 3 images")
    row = section.locator("tr").last.inner_text().split()
    assert row == ["b", "2", "1", "2", "33.3%", "50.0%"]


def test_report_escapes_class_names(builder, open_page):
    page = open_page(
        write_report(builder.output_directory, add_complete_run(builder, SPECIAL_CLASS_NAMES))
    )
    assert page.locator("script, #bold").count() == 0
    assert set(page.locator("#classes td:first-child").all_inner_texts()) == set(
        SPECIAL_CLASS_NAMES
    )


def test_report_truncates_tables_for_200_classes(builder, open_page):
    path = write_report(
        builder.output_directory, add_complete_run(builder, [f"class {n}" for n in range(200)])
    )
    page = open_page(path)
    assert page.locator(".matrix [scope=row]").count() == 12
    assert page.get_by_alt_text("The full confusion matrix").is_visible()
    names = page.locator("#classes td:first-child")
    assert (names.count(), names.filter(visible=True).count()) == (200, 12)
    assert path.stat().st_size < 1_000_000


def test_report_shows_audit_of_refused_data(builder):
    finding = Finding(
        kind="unreadable", files=("cat/truncated.jpg",), message="The file is truncated."
    )
    audit = Audit(task="classify", classes=(), counts=SplitCounts(skipped=1), findings=(finding,))
    audit.write(builder.output_directory.root / "audits" / "bad.json")
    run = builder.save_run("bad", "refused", exit_code=3, reasons=("Too many were skipped.",))
    text = write_report(builder.output_directory, run).read_text()
    for expected in ("The data was refused", "Too many were skipped.", "cat/truncated.jpg"):
        assert expected in text


@pytest.mark.parametrize("state", ["failed", "killed", "running"])
def test_report_renders_run_without_artifacts(builder, state):
    run = builder.save_run("early", state, reasons=("No space left on device",))
    assert "No space left on device" in write_report(builder.output_directory, run).read_text()


def test_report_renders_verdict_without_scores(builder):
    run = builder.add_run("refused")
    path = (
        builder.output_directory.root
        / run.get_output(NodeId.EVALUATOR, "blessing")
        / "verdict.json"
    )
    path.write_text('{"reasons": ["No test image."], "champion_version": null, "overall": null}')
    assert "Training curves" in write_report(builder.output_directory, run).read_text()


def test_write_page_leaves_latest_report_unchanged(builder):
    old, new = builder.save_run("old", "failed"), builder.save_run("new", "failed")
    latest_report = write_report(builder.output_directory, new)
    assert "run old" in write_page(builder.output_directory, old).read_text()
    assert "run new" in latest_report.read_text()


def test_report_shows_accuracy_of_trained_classifier(classification_run, open_page):
    page = open_page(classification_run.out / "report.html")
    accuracy = classification_run.result["metrics"]["accuracy"]
    assert page.locator(".tile strong").first.inner_text() == f"{accuracy:.1%}"
    assert page.locator("#dag li").count() == len(classification_run.result["seconds"])


def test_report_shows_overlays_of_trained_segmenter(segmentation_run, open_page):
    page = open_page(segmentation_run.out / "report.html")
    mean_iou = segmentation_run.result["metrics"]["mean_iou"]
    assert page.locator(".tile strong").first.inner_text() == f"{mean_iou:.1%}"
    assert page.locator("#errors img").count() > 0


def test_write_page_lists_variants(builder, open_page):
    run, directory = builder.add_run(), builder.output_directory
    path = directory.root / run.get_output(NodeId.EVALUATOR, "blessing") / "card.json"
    passed = VariantCard(passed=True, value=0.912, size_bytes=88_600_000, latency_ms=150.04)
    variants = {"float32": passed, "onnx-int8": VariantCard(passed=False, reason="<b> in `test`.")}
    ModelCard.read(path).model_copy(update={"variants": variants}).write(path)
    expect(open_page(write_page(directory, run)).locator("#variants td")).to_have_text(
        [
            *("float32", "91.2%", "88.6 MB", "150.0 ms", "Passed, the default"),
            *("onnx-int8", "", "", "", "Excluded. <b> in test."),
        ]
    )
