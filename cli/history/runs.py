"""`pixelrail runs`: list the run history."""

from datetime import timedelta
from typing import TYPE_CHECKING

import click

from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, format_local_time, json_option
from pixelrail.modules.tasks.registry import get_task

if TYPE_CHECKING:
    from pixelrail.schema.records.run import Run

HEADER = ("#", "run", "started", "state", "images", "metric", "duration")


@define_command
@click.argument("out")
@json_option
def show_runs(terminal: Terminal, out: str, as_json: bool) -> None:
    """List every run, oldest first."""
    history = open_history(out)
    from pixelrail.pipeline.metadata.releases import list_releases

    releases = list_releases(history)
    pushed_versions = {release.run: number for number, release in reversed(releases.items())}
    numbered_runs = list(enumerate(history.runs, 1))
    if as_json:
        terminal.print_json(
            [
                run.to_summary()
                | {"number": number, "started": run.started, "ended": run.ended}
                | {"became": pushed_versions.get(run.run)}
                for number, run in numbered_runs
            ]
        )
        return
    rows = (_format_row(number, run, pushed_versions.get(run.run)) for number, run in numbered_runs)
    terminal.print_table(HEADER, rows)
    for number, release in releases.items():
        if release.action != "push":
            released_at = format_local_time(release.released_at)
            terminal.print_line(f"{released_at}: version {number} is {release}.")
    served = history.output_directory.get_served_version()
    terminal.print_line(f"Version {served} is served." if served else "No version is served.")


def _format_row(number: int, run: "Run", pushed_version: int | None) -> tuple[object, ...]:
    metrics = get_task(run.task).metric_names.list_metrics(run.metrics) if run.task else []
    return (
        number,
        run.run,
        format_local_time(run.started),
        f"{run.state}, version {pushed_version}" if pushed_version else run.state,
        run.counts.train + run.counts.eval + run.counts.test or "-",
        f"{metrics[0]} {run.metrics[metrics[0]]:.1%}" if metrics else "-",
        timedelta(seconds=round(run.ended - run.started)) if run.ended else "-",
    )
