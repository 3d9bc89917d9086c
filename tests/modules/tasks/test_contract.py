"""What the pipeline expects of every registered task."""

import ast
import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.demo.generator import draw_demo
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.registry import TASK_PACKAGES, get_task, list_target_formats
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.model_card import Probe
from pixelrail.serving import Model

ROOT = Path(__file__).parents[3]
IMAGE_COUNT = 48
SHARED_RUN_TASKS = ("classify", "segment")  # `make test` trains these for other tests too


def pytest_generate_tests(metafunc):
    if "task" in metafunc.fixturenames:
        marks = [pytest.mark.slow] if "trained_run" in metafunc.fixturenames else []
        names = [
            pytest.param(name, marks=[] if name in SHARED_RUN_TASKS else marks)
            for name in sorted(TASK_PACKAGES)
        ]
        metafunc.parametrize("task", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def task(request):
    return get_task(request.param)


@pytest.fixture(scope="module")
def dataset(task, tmp_path_factory):
    directory = tmp_path_factory.mktemp(task.name)
    draw_demo(directory, task.name, IMAGE_COUNT, side=96)
    return directory


@pytest.fixture(scope="module")
def trained_run(task, get_trained_run):
    return get_trained_run(task.name)


@pytest.fixture(scope="module")
def model(trained_run):
    return Model(trained_run.out)


@pytest.fixture(scope="module")
def predictions(model, trained_run):
    paths = sorted(trained_run.data.rglob("*.jpg"))
    return [model.predict(path.read_bytes()) for path in (paths[0], paths[-1])]


def read_rows(path):
    source = open_source(load_config(path), list_target_formats())
    return source.targets.task_name, list(source.read_rows())


def test_open_source_detects_task_of_demo_directory(task, dataset):
    task_name, rows = read_rows(dataset)
    assert (task_name, len(rows)) == (task.name, IMAGE_COUNT)


def test_open_source_detects_task_of_manifest(task, dataset, tmp_path):
    if not task.targets.manifest_columns:
        pytest.skip("the task has no manifest column")
    expected = [(row.image, row.annotation) for row in read_rows(dataset)[1]]
    with open(tmp_path / "manifest.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", task.targets.annotation_name), *expected])
    task_name, rows = read_rows(tmp_path / "manifest.csv")
    assert (task_name, [(row.image, row.annotation) for row in rows]) == (task.name, expected)


def test_audit_accepts_demo_dataset(task, dataset):
    audit = audit_data(load_config(dataset), list_target_formats()).audit
    assert (audit.ok, audit.task, len(audit.classes)) == (True, task.name, len(task.demo.classes))
    # At this size some parts look alike, and splits that a demo gives may separate them.
    assert audit.counts.skipped == sum(finding.kind == "leak" for finding in audit.findings)
    assert sum(audit.counts.model_dump().values()) == IMAGE_COUNT


def test_init_writes_loadable_config(task, dataset, cli, tmp_path):
    cli("init", dataset, cwd=tmp_path)
    assert load_config(tmp_path / "pixelrail.yaml").task == task.name


def test_get_task_imports_no_tensorflow(task):
    script = (
        "import sys; from pixelrail.modules.tasks.registry import get_task;"
        f"get_task({task.name!r}); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert task.package in modules
    assert not {"tensorflow", "keras"}.intersection(modules)


def test_run_reports_every_declared_metric(task, trained_run):
    metrics, evaluation = trained_run.result["metrics"], task.evaluation
    scalars = {key for key, value in metrics.items() if not isinstance(value, dict)}
    assert scalars == set(evaluation.metric_titles) - {"synthetic_auroc"}  # only without defects
    assert all(0 <= metrics[key] <= 1 for key in scalars)
    assert trained_run.result["decision"]["value"] == metrics[evaluation.metric]


def test_compute_distance_is_zero_only_for_equal_predictions(task, predictions):
    first, second = (prediction.to_outputs() for prediction in predictions)
    compute_distance = task.predictions.compute_distance
    assert compute_distance(first, first) == 0
    assert 0 < compute_distance(first, second) == compute_distance(second, first) <= 1


def test_get_reference_fields_suffice_to_compare_predictions(task, predictions):
    outputs = predictions[0].to_outputs()
    fields = task.predictions.get_reference_fields(outputs)
    probe = Probe(name="probe", content=b"", pixels_sha256="", **fields)
    assert task.predictions.compute_distance(dict(probe), outputs) == 0


def test_create_response_round_trips_through_json(task, predictions):
    response = predictions[0].to_summary()
    content = response.model_dump_json()
    assert task.predictions.response_type.model_validate_json(content) == response
    assert json.loads(content)["version"] == 1


def test_get_table_cells_fit_declared_columns(task, predictions):
    prediction = predictions[0]
    cells = task.predictions.get_table_cells(prediction.to_outputs(), prediction.classes)
    columns = task.predictions.get_table_columns(prediction.classes)
    assert cells and all(type(cell) is columns[name] for name, cell in cells.items())


def test_find_class_mismatch_accepts_own_model(task, model, predictions):
    assert task.predictions.find_class_mismatch(predictions[0].to_outputs(), model.card) is None


def test_get_task_rejects_unknown_name():
    with pytest.raises(UsageError, match=r"juggle.*classify, .*segment"):
        get_task("juggle")


def test_source_names_no_task_outside_task_packages():
    packages = {path.parent for path in ROOT.glob("*/__init__.py")} - {ROOT / "benchmarks"}
    paths = [path for package in packages for path in package.rglob("*.py")]
    modules = tuple(f"pixelrail.modules.tasks.{name}" for name in TASK_PACKAGES.values())
    violations = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in paths
        if not path.is_relative_to(ROOT / "modules/tasks")
        for node in ast.walk(ast.parse(path.read_text()))
        if (isinstance(node, ast.Constant) and node.value in TASK_PACKAGES)
        or (isinstance(node, ast.ImportFrom) and (node.module or "").startswith(modules))
    ]
    assert paths and violations == []


def test_load_config_rejects_unknown_task(tmp_path):
    with pytest.raises(UsageError, match=r"task.*auto, .*classify, .*segment"):
        load_config(tmp_path, ["task=juggle"])
