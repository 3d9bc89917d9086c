"""Run the DAG one node at a time in a notebook, with the CLI's output directory format."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from IPython.display import display
from IPython.utils.capture import capture_output
from rich.console import Console
from tfx import types
from tfx.dsl.components.base.base_node import BaseNode
from tfx.orchestration.experimental.interactive import interactive_context
from tfx.orchestration.pipeline import Pipeline

from pixelrail.data.sources.output_overlap import require_separate_output
from pixelrail.pipeline.dag import PIPELINE_NAME, build_pipeline
from pixelrail.pipeline.metadata.history import History, get_relative_artifact_path
from pixelrail.pipeline.metadata.run_store import find_run
from pixelrail.pipeline.metadata.store import get_connection_config, open_store
from pixelrail.pipeline.operations import lock
from pixelrail.pipeline.runners import lifecycle, single_node, tfx_compat
from pixelrail.pipeline.runners.interactive_views import VIEWS, show_report
from pixelrail.pipeline.runners.launcher import launch_node
from pixelrail.runtime import progress
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError
from pixelrail.schema.output_directory import DEFAULT_OUTPUT, OutputDirectory, PathOrUrl
from pixelrail.schema.records.run import Run


class InteractiveContext(interactive_context.InteractiveContext):
    """TFX's InteractiveContext, on the launcher that every other runner uses.

    The base class uses a legacy launcher, whose records and cache keys are incompatible.
    """

    def __init__(
        self,
        config: Config,
        out: PathOrUrl = DEFAULT_OUTPUT,
        *,
        example_gen: BaseNode | None = None,
        push: bool = True,
    ) -> None:
        self.output_directory = OutputDirectory.from_path(out)
        require_separate_output(config.data.path, self.output_directory)
        self.output_directory.create()
        self._example_gen, self._push = example_gen, push
        self._run_id: str | None = None
        self.configure(config)
        super().__init__(
            PIPELINE_NAME,
            str(self.output_directory.artifacts),
            get_connection_config(self.output_directory),
        )
        # On its first use in a notebook, Beam displays a script that loads from other sites.
        with _suppress_warnings(), capture_output():
            tfx_compat.initialize_interactive_beam()

    def configure(self, config: Config) -> None:
        """Rebuild `components` from `config`. The next call to `run` starts a new run."""
        self._pipeline = build_pipeline(
            config, self.output_directory.root, example_gen=self._example_gen, push=self._push
        )
        self.config = config
        self.components = {component.id: component for component in self._pipeline.components}
        self._abandon_run()

    @property
    def record(self) -> Run:
        """The current run: its finished nodes and, after Pusher, its outcome."""
        if run := self._run_id and find_run(open_store(self.output_directory), self._run_id):
            return run
        raise UsageError("No node has run with this config. Call `run` first.")

    def run(self, component: BaseNode) -> None:
        """Run `component`, after the preceding nodes that have not completed in this run.

        Repeating a completed node starts a new run, in which unchanged nodes are cache hits.
        """
        if component not in self.components.values():
            raise UsageError(
                f"This {component.id} was built with other settings. Take it from `components`."
            )
        if self._run_id and (self.record.state != "running" or self._has_completed(component.id)):
            self._abandon_run()
        # Start the run outside the lock, or it would be reported as killed between cells.
        run_id = self._run_id or lifecycle.begin_run(self.config, self.output_directory).run
        self._run_id = run_id
        node_ids = list(self.components)
        with lock.lock_directory(self.output_directory, "a notebook"):
            for node_id in node_ids[: node_ids.index(component.id) + 1]:
                launch = partial(_launch_with_progress, self._pipeline, node_id, run_id)
                run = single_node.run_node(
                    self.config, self.output_directory, run_id, node_id, launch, BaseException
                )
        if run.state != "running":
            print(f"Run {run.run}: {run.state}.", *run.reasons, *run.notes, sep="\n")

    def show(self, item: object) -> None:
        """Display a node's output, as in `show(node.outputs["schema"])`, or a run's report."""
        if isinstance(item, Run):
            display(show_report(self.output_directory, item))
        elif isinstance(item, types.OutputChannel):
            self._show_output(item)
        else:
            super().show(item)

    def _show_output(self, channel: types.OutputChannel) -> None:
        run, output = self.record, (channel.producer_component_id, channel.output_key)
        if not self._has_completed(channel.producer_component_id):
            raise UsageError(f"{channel.producer_component_id} has not run. Call `run` first.")
        if output in VIEWS:
            display(VIEWS[output](self.output_directory, run))
            return
        # TFX's views expect the artifacts on the channel, where the legacy launcher puts them.
        stored = History.open(self.output_directory.root).list_artifacts(run.run)
        artifact, path = channel.type(), run.get_output(*output)
        artifact.set_mlmd_artifact(next(a for a in stored if get_relative_artifact_path(a) == path))
        super().show(types.Channel(channel.type).set_artifacts([artifact]))

    def _has_completed(self, node_id: str) -> bool:
        return node_id in single_node.get_completed_nodes(self.record)

    def _abandon_run(self) -> None:
        if self._run_id and self.record.state == "running":
            lifecycle.finish_run(self.output_directory, self._run_id, KeyboardInterrupt())
        self._run_id = None


class _BufferingConsole(Console):
    """Buffers messages, since a progress bar's redraw erases those printed meanwhile."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def print(self, *objects: Any, **options: Any) -> None:
        if objects and isinstance(objects[0], str):
            self.messages.append(objects[0])
        else:
            super().print(*objects, **options)


def _launch_with_progress(pipeline: Pipeline, node_id: str, run_id: str) -> None:
    """Show the node's progress bars, then print its messages."""
    console = _BufferingConsole()
    try:
        with _suppress_warnings(), progress.use_console(console):
            launch_node(pipeline, node_id, run_id)
    finally:
        for message in console.messages:
            print(message)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Suppress the dozens of warnings from TFX and Beam that a user cannot act on."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous_level)
