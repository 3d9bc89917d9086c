"""The records of a benchmark: its measurements and their performance targets."""

from functools import partial

from pixelrail.schema.base import Record


class Cost(Record):
    seconds: float
    peak_gb: float | None = None


class PeerComparison(Record):
    """The cost of one workload in Pixelrail and in a peer (a baseline implementation)."""

    workload: str
    cost: Cost
    peer: str
    peer_cost: Cost
    target: float | None = None  # the minimum speedup

    @property
    def speedup(self) -> float:
        return self.peer_cost.seconds / self.cost.seconds

    @property
    def meets_target(self) -> bool | None:
        return None if self.target is None else self.speedup >= self.target


class BoundedMetric(Record):
    """A metric without a peer. `target` is its lower bound, unless `is_upper_bound`."""

    workload: str
    cost: Cost | None = None
    value: float
    unit: str
    target: float | None
    is_upper_bound: bool = False

    @property
    def meets_target(self) -> bool | None:
        if self.target is None:
            return None
        return self.value <= self.target if self.is_upper_bound else self.value >= self.target


Measurement = PeerComparison | BoundedMetric
_make_bound = partial(BoundedMetric, is_upper_bound=True)


class BenchmarkResult(Record):
    """The contents of one file in benchmarks/results."""

    command: str
    machine: str
    commit: str
    measurements: tuple[Measurement, ...]


def make_memory_bound(workload: str, cost: Cost, max_gb: float) -> BoundedMetric:
    return _make_bound(workload=workload, cost=cost, value=cost.peak_gb, unit="GB", target=max_gb)


def make_time_bound(workload: str, cost: Cost, max_seconds: float | None = None) -> BoundedMetric:
    return _make_bound(workload=workload, value=cost.seconds, unit="s", target=max_seconds)


def make_growth_bound(workload: str, large: Cost, small: Cost, small_count: int) -> BoundedMetric:
    """Bound the time ratio of two runs, where `large` has ten times `small_count` images."""
    ratio, unit = large.seconds / small.seconds, f"times as long as on {small_count:,}"
    return _make_bound(workload=workload, cost=large, value=ratio, unit=unit, target=12)
