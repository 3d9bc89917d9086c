"""Format results as Markdown tables between `<!-- bench: NAME... -->` and `<!-- /bench -->`."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from benchmarks.results import BenchmarkResult, BoundedMetric, Cost, Measurement, PeerComparison

BLOCK_PATTERN = re.compile(r"(<!-- bench: ([^>]*?) -->\n).*?(<!-- /bench -->)", re.DOTALL)
HEADER = ("Workload", "Pixelrail", "Baseline", "Speedup")


def update_tables(page: str, results: Mapping[str, BenchmarkResult]) -> str:
    """Regenerate each block, and append one for the results that no block names."""
    listed = {name for block in BLOCK_PATTERN.finditer(page) for name in block[2].split()}
    if unlisted := [name for name in results if name not in listed]:
        page += f"\n<!-- bench: {' '.join(unlisted)} -->\n<!-- /bench -->\n"

    def format_block(block: re.Match[str]) -> str:
        names = block[2].split()
        measured = [results[name] for name in names if name in results]
        parts = [format_table(measured), _format_provenance(measured)] if measured else []
        if missing := [f"`{name}`" for name in names if name not in results]:
            parts.append(f"Not measured: {', '.join(missing)}.")
        return block[1] + "\n" + "\n\n".join(parts) + "\n\n" + block[3]

    return BLOCK_PATTERN.sub(format_block, page)


def format_table(results: Iterable[BenchmarkResult]) -> str:
    """Return one row per workload and baseline. Empty columns are omitted."""
    rows = [
        row
        for result in results
        for _, group in itertools.groupby(result.measurements, lambda item: item.workload)
        for row in _format_rows(list(group))
    ]
    has_values = list(map(any, zip(*rows, strict=True)))
    rows = [HEADER, ("---",) * len(HEADER), *rows]
    return "\n".join(f"| {' | '.join(itertools.compress(row, has_values))} |" for row in rows)


def _format_rows(group: Sequence[Measurement]) -> Iterator[tuple[str, ...]]:
    """Format the measurements of one workload. Only the first row has Pixelrail's values."""
    values = [value for item in group if item.cost for value in _format_cost(item.cost)]
    values += [_format_value(m.value, m.unit) for m in group if isinstance(m, BoundedMetric)]
    cells = group[0].workload, ", ".join(dict.fromkeys(values))
    baselines = [_format_baseline(item) for item in group if isinstance(item, PeerComparison)]
    for index, baseline in enumerate(baselines or [("", "")]):
        yield (("", "") if index else cells) + baseline


def _format_baseline(comparison: PeerComparison) -> tuple[str, str]:
    baseline = f"{comparison.peer}: {', '.join(_format_cost(comparison.peer_cost))}"
    suffix = " (slower)" if comparison.speedup < 1 else ""
    return baseline, f"{_format_number(comparison.speedup)}x{suffix}"


def _format_provenance(results: Iterable[BenchmarkResult]) -> str:
    commands: dict[str, list[str]] = {}
    for result in results:
        commands.setdefault(result.machine, []).append(f"`{result.command}`")
    return "\n".join(f"On {machine}: {', '.join(used)}." for machine, used in commands.items())


def _format_cost(cost: Cost) -> list[str]:
    memory = [] if cost.peak_gb is None else [_format_value(cost.peak_gb, "GB")]
    return [_format_value(cost.seconds, "s"), *memory]


def _format_value(value: float, unit: str) -> str:
    if unit == "s" and abs(value) < 1:
        value, unit = value * 1000, "ms"
    return f"{_format_number(value)} {unit}"


def _format_number(value: float) -> str:
    """Round to three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,g}"
