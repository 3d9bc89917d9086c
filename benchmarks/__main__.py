"""Run benchmarks, save their results, and regenerate the tables in docs/performance.md."""

import platform
import re
import shlex
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import click
from upath import UPath

from benchmarks import tables
from benchmarks.comparisons import BENCHMARKS
from benchmarks.context import BenchmarkContext, MissingDatasetError
from benchmarks.processes import ROOT, CommandFailedError
from benchmarks.results import BenchmarkResult
from pixelrail.runtime.concurrency import count_cores
from pixelrail.runtime.hardware import CPU_INFO

RESULTS_DIRECTORY = UPath(ROOT / "benchmarks/results")
PERFORMANCE_PAGE = ROOT / "docs/performance.md"
# The /proc/cpuinfo flags that decide the speed of float32, int8 and bfloat16, on x86 and on Arm.
INSTRUCTION_SETS = (
    *("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"),
    *("asimd", "asimddp", "i8mm", "bf16", "sve"),
)
BENCHMARK_HELP = "\b\n" + "\n".join(
    f"{name:22}{benchmark.description}" for name, benchmark in BENCHMARKS.items()
)

# Not resolved: a virtual environment's Python is a symlink, and works only at its own path.
path_option = partial(
    click.option, type=Path, callback=lambda _, __, path: path and path.absolute()
)


@click.command(epilog=BENCHMARK_HELP)
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)), metavar="[NAME]...")
@click.option("--size", type=click.IntRange(1), help="Override each benchmark's default N.")
@click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="For runs with no peer."
)
@click.option("--dry", is_flag=True, help="Print the results without saving them.")
@click.option("--tables-only", is_flag=True, help="Only regenerate the tables.")
@path_option("--peers", default=ROOT / "build/peers/bin/python", help="The peers' Python.")
@path_option("--data", default=ROOT.parent / "shared/data", help="The source datasets.")
@path_option("--work", default=ROOT / "build/bench", help="The cache of generated images.")
@path_option("--runs", help="Keep the trained models here, and reuse those that it has.")
@path_option("--magnetic-tiles", help="That dataset, as published.  [default: DATA/magnetic-tiles]")
def main(
    names: tuple[str, ...],
    size: int | None,
    settings: tuple[str, ...],
    dry: bool,
    tables_only: bool,
    peers: Path,
    data: Path,
    work: Path,
    runs: Path | None,
    magnetic_tiles: Path | None,
) -> None:
    """Run the named benchmarks, or all of them. Keep the machine otherwise idle."""
    selected = () if tables_only else names or tuple(BENCHMARKS)
    if selected and not (data / "trash").is_dir():
        raise click.UsageError(f"{data} has no trash/ dataset. Set --data to its parent directory.")
    options = [*([f"--size={size}"] if size else []), *(f"--set={item}" for item in settings)]
    failed_names = []
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as temporary_directory:
        scratch = Path(temporary_directory)
        runs = runs or scratch / "runs"
        runs.mkdir(parents=True, exist_ok=True)
        context = BenchmarkContext(data, work, scratch, peers, settings, runs, magnetic_tiles)
        for name in selected:
            click.secho(name, bold=True)
            try:
                measurements = BENCHMARKS[name].run(context, size)
            except MissingDatasetError as error:
                click.secho(f"{name} skipped: {error}.", fg="yellow", err=True)
                continue
            except CommandFailedError as error:
                click.secho(f"{name} failed: {error}", fg="red", err=True)
                failed_names.append(name)
                continue
            command = f"make bench ARGS={shlex.quote(' '.join([name, *options]))}"
            result = BenchmarkResult(
                command=command,
                machine=_describe_machine(),
                commit=_get_commit(),
                measurements=measurements,
            )
            click.echo(f"{tables.format_table([result])}\nOn {result.machine}.")
            for item in measurements:
                if item.meets_target is False:
                    click.secho(f"Target {item.target:g} missed: {item.workload}", fg="yellow")
            if not dry:
                result.write(RESULTS_DIRECTORY / f"{name}.json")
    if not dry:
        files = {name: RESULTS_DIRECTORY / f"{name}.json" for name in BENCHMARKS}
        saved = {name: BenchmarkResult.read(file) for name, file in files.items() if file.exists()}
        PERFORMANCE_PAGE.write_text(tables.update_tables(PERFORMANCE_PAGE.read_text(), saved))
    if failed_names:
        raise click.ClickException(f"Failed benchmarks: {', '.join(failed_names)}.")


def _describe_machine() -> str:
    cpu_info = CPU_INFO.read_text()
    model, flags = re.search(r"model name\s*: (.*)", cpu_info), set(cpu_info.split())
    extensions = ", ".join(name.upper() for name in INSTRUCTION_SETS if name in flags)
    cpu = f"{count_cores()} cores of {model[1] if model else platform.machine()}"
    return f"{cpu} ({extensions or 'no AVX2'}), Python {platform.python_version()}"


def _get_commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


if __name__ == "__main__":
    main()
