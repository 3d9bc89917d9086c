"""The walkthrough notebook, in a real kernel."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from pixelrail.pipeline import archive
from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.topology import get_upstream_nodes

pytestmark = pytest.mark.slow

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "walkthrough.ipynb"
SETTINGS = ["model.backbone=resnet18", "preprocess.resize=64"]
NODES = list(get_upstream_nodes(has_tuner=False))
# Runs a node twice, then a component that `configure` has made stale.
EXTRA_CELL = """
for _ in range(2):
    context.run(context.components["ExampleGen"])
context.configure(context.config)
try:
    context.run(trainer)
except Exception as error:
    print(error)
"""


@dataclass(frozen=True)
class ExecutedNotebook:
    directory: Path
    cells: list

    def get_output(self, tag):
        (cell,) = (cell for cell in self.cells if tag in cell.metadata.get("tags", ()))
        parts = (output.get("data") or {"text": output.text} for output in cell.outputs)
        return "\n".join(str(value) for part in parts for value in part.values())

    @property
    def runs(self):
        return History.open(self.directory / "pixelrail-out").runs


@pytest.fixture(scope="module")
def executed(tmp_path_factory):
    directory, notebook = tmp_path_factory.mktemp("notebook"), nbformat.read(NOTEBOOK, 4)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    parameters.source += f"\nSETTINGS, DEMO_IMAGE_COUNT = {SETTINGS}, 100"
    notebook.cells.append(nbformat.v4.new_code_cell(EXTRA_CELL, metadata={"tags": ["extra"]}))
    NotebookClient(
        notebook, startup_timeout=600, resources={"metadata": {"path": directory}}
    ).execute()
    nbformat.write(notebook, directory / "executed.ipynb")
    return ExecutedNotebook(directory, notebook.cells)


def test_notebook_runs_one_component_per_cell(executed):
    for node in NODES:
        assert [name for name in NODES if f"✓ {name} " in executed.get_output(node)] == [node]


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("PhotoIntake", "in the train split"),
        ("StatisticsGen", "brightness"),
        ("SchemaGen", "Presence"),
        ("ExampleValidator", "No anomalies found"),
        ("Transform", "64x64"),
        ("Trainer", "Training curves"),
        ("Evaluator", "Accuracy is"),
        ("Pusher", "artifacts/PhotoIntake/examples"),
        ("predict", "version=1"),
    ],
)
def test_notebook_shows_component_output(executed, tag, expected):
    assert expected in executed.get_output(tag)


def test_notebook_logs_no_warning_and_loads_no_script(executed):
    for node in NODES:
        assert "WARNING" not in executed.get_output(node)
        assert "https://" not in executed.get_output(node)


def test_notebook_reuses_upstream_nodes_for_new_learning_rate(executed):
    states = {node.id: node.state for node in executed.runs[1].nodes}
    upstream_of_trainer = set(NODES[: NODES.index("Trainer")]) - {"ChampionCheck"}
    assert {states[node] for node in upstream_of_trainer} == {"cached"}
    assert states["Trainer"] == "done"


def test_notebook_does_not_push_refused_model(executed):
    first, worse = executed.runs[:2]
    assert [(run.state, run.version) for run in (first, worse)] == [("pushed", 1), ("refused", 1)]
    assert worse.reasons[0] in executed.get_output("worse")


def test_repeated_cell_starts_new_run(executed):
    assert [run.state for run in executed.runs[2:4]] == ["killed", "killed"]
    assert "built with other settings" in executed.get_output("extra")


def test_cli_continues_from_restored_archive(executed, cli):
    out, backup = executed.directory / "pixelrail-out", executed.directory / "backup"
    out.rename(backup)
    try:
        archive.restore(executed.directory / "pixelrail-out.zip", out)
        settings = [word for setting in SETTINGS for word in ("--set", setting)]
        process = cli("run", "demo-images", *settings, "--json", cwd=executed.directory)
        result, nodes = json.loads(process.stdout), executed.runs[-1].nodes
    finally:
        shutil.rmtree(out)
        backup.rename(out)
    assert (result["state"], result["version"]) == ("unchanged", 1)
    assert {node.id for node in nodes if node.state == "cached"} >= {"Transform", "Trainer"}
