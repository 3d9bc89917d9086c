"""Run a demo. It may replace another task's demo model, but never a user's model."""

from pixelrail import pipeline
from pixelrail.pipeline.metadata.history import History
from pixelrail.pipeline.operations.promote import promote_held_model
from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import Config, TaskName
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.run import Run

DEMO_FILE = "demo-runs.json"


class DemoRuns(Record):
    """The runs that `pixelrail demo` started in an output directory."""

    run_ids: tuple[str, ...] = ()


def run_demo(config: Config, task: TaskName, out: str) -> Run:
    """Run the pipeline. A model that is then promoted is returned as pushed."""
    directory = OutputDirectory.from_path(out)
    path, served = directory.root / DEMO_FILE, directory.get_served_version()
    run_ids = DemoRuns.read(path).run_ids if path.exists() else ()
    champion = directory.read_card(served) if served else None
    replaces_demo = bool(
        champion and champion.run in run_ids and champion.task != task and not champion.rollback_of
    )
    if replaces_demo:
        gate = config.gate.model_copy(update={"accept_data_change": True})
        config = config.model_copy(update={"gate": gate})
    run = pipeline.run(config, out)
    DemoRuns(run_ids=(*run_ids, run.run)).write(path)
    if not (replaces_demo and run.state == "held" and run.version == served):
        return run
    version = promote_held_model(History.open(out), run.run).version
    note = f"Promoted with no comparison: version {served} was the demo model of another task."
    return run.model_copy(
        update={"state": "pushed", "version": version, "reasons": (), "notes": (*run.notes, note)}
    )
