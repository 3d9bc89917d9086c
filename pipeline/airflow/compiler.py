"""Write the DAG file, without reading the dataset or importing TFX."""

import re
from importlib import resources
from string import Template

from upath import UPath

from pixelrail.pipeline.topology import get_upstream_nodes
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import DataRejectedError, ModelRejectedError, UsageError

VERDICT = "Verdict"
TASK_MODULE = "pixelrail.pipeline.airflow.task"  # DAG files embed it, and its arguments' order
DAG_ID_PATTERN = re.compile(r"[A-Za-z0-9_.-]{1,250}")
CRON_PATTERN = re.compile(r"([\w*,/#?-]+ +){4}[\w*,/#?-]+|@(hourly|daily|weekly|monthly)")


def compile_dag(
    config: Config,
    file: UPath,
    *,
    output_directory: str,
    python: str,
    dag_id: str,
    cron: str | None,
    retries: int,
) -> None:
    """Write `file`, whose tasks run on the interpreter `python`. It may replace only a DAG file."""
    if file.suffix != ".py":
        raise UsageError(f"{file}: Airflow reads only DAG files named *.py.")
    if not DAG_ID_PATTERN.fullmatch(dag_id):
        raise UsageError(f"--dag-id {dag_id}: use up to 250 letters, digits, `_`, `.` and `-`.")
    if cron is not None and not CRON_PATTERN.fullmatch(cron):
        raise UsageError(f"--cron {cron}: expected five fields, as in '0 3 * * *', or @daily.")
    template = resources.files(__package__).joinpath("dag_template.txt").read_text()
    if file.exists() and not file.read_bytes().startswith(template.partition(".")[0].encode()):
        raise UsageError(f"{file} was not written by this command. Pass another path to -o.")
    graph = get_upstream_nodes(has_tuner=config.tune.trials > 0)
    values = {
        "dag_id": dag_id,
        "schedule": cron,
        "retries": retries,
        "command": [python, "-u", "-m", TASK_MODULE],
        "output_directory": output_directory,
        "config": config.model_dump_json(),
        "upstream_tasks": {node.value: [each.value for each in graph[node]] for node in graph},
        "verdict_task": VERDICT,
        "rejection_exit_codes": (DataRejectedError.exit_code, ModelRejectedError.exit_code),
    }
    source = Template(template).substitute({name: ascii(value) for name, value in values.items()})
    write_atomically(file, source.encode())
