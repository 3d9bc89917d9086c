"""A custom TFMA metric that aggregates the gate's scores, overall and per slice."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from tensorflow_model_analysis.metrics import metric_types

from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import TaskName
from pixelrail.schema.records.evaluation import Comparison, ErrorExample
from pixelrail.schema.records.model_card import VariantName

SCORED_KEY = "scored"  # the key of a `ScoredImage` in TFMA's extracts
RESULT_KEY = "gate"  # the metric that holds `SliceResult` as JSON
MAX_ERROR_EXAMPLES = 12


@dataclass(frozen=True)
class ScoredImage:
    """The results for one test image."""

    pairs: dict[str, PairedResult]  # by variant against the champion, and by `get_float32_key`
    error_examples: list[tuple[float, str]]  # at most one (severity, `ErrorExample` as JSON)
    failures: dict[VariantName, str]  # why a variant has no result


class SliceResult(Record):
    comparisons: dict[str, Comparison]
    error_examples: tuple[ErrorExample, ...]
    failures: dict[VariantName, str]


@dataclass
class _SliceState:
    paired: dict[str, PairedAccumulator] = field(default_factory=dict)
    errors: list[tuple[float, str]] = field(default_factory=list)
    failures: dict[VariantName, str] = field(default_factory=dict)


def get_float32_key(variant: VariantName) -> str:
    """Return the key of the comparison in which the candidate's float32 is the baseline."""
    return f"{variant} vs float32"


class GateMetric(metric_types.Metric):
    def __init__(self, task: TaskName, name: str = RESULT_KEY) -> None:
        super().__init__(_build_computations, task=task, name=name)


def _build_computations(task: TaskName, name: str) -> metric_types.MetricComputations:
    keys, preprocessors = [metric_types.MetricKey(name=name)], [_ScoredImagePreprocessor()]
    return [metric_types.MetricComputation(keys, preprocessors, _GateCombineFn(task))]


class _ScoredImagePreprocessor(metric_types.Preprocessor):
    def process(self, extracts: dict[str, Any]) -> Iterator[ScoredImage]:
        yield extracts[SCORED_KEY]


class _GateCombineFn(beam.CombineFn):
    def __init__(self, task: TaskName) -> None:
        self._evaluation = get_task(task).evaluation

    def _get_accumulator(self, state: _SliceState, key: str) -> PairedAccumulator:
        if key not in state.paired:
            state.paired[key] = PairedAccumulator(self._evaluation)
        return state.paired[key]

    def create_accumulator(self) -> _SliceState:
        return _SliceState()

    def add_input(self, state: _SliceState, image: ScoredImage) -> _SliceState:
        for key, pair in image.pairs.items():
            self._get_accumulator(state, key).add(pair)
        state.errors = heapq.nlargest(MAX_ERROR_EXAMPLES, state.errors + image.error_examples)
        state.failures |= image.failures
        return state

    def merge_accumulators(self, accumulators: Iterable[_SliceState]) -> _SliceState:
        total = _SliceState()
        for state in accumulators:
            for key, accumulator in state.paired.items():
                self._get_accumulator(total, key).merge(accumulator)
            total.errors = heapq.nlargest(MAX_ERROR_EXAMPLES, total.errors + state.errors)
            total.failures |= state.failures
        return total

    def extract_output(self, state: _SliceState) -> dict[metric_types.MetricKey, Any]:
        """Return the `SliceResult` as JSON, and its main metrics as scalars for TFMA's viewers."""
        examples = [example for _, example in state.errors]
        result = SliceResult(
            comparisons={key: value.compute_comparison() for key, value in state.paired.items()},
            error_examples=tuple(map(ErrorExample.model_validate_json, examples)),
            failures=state.failures,
        )
        values: dict[str, Any] = {RESULT_KEY: result.model_dump_json().encode()}
        if comparison := result.comparisons.get("float32"):
            scores = comparison.candidate
            values |= scores.model_dump(include={"accuracy"}, exclude_none=True)
            values |= {"example_count": scores.image_count, scores.metric: scores.value}
            prefix = self._evaluation.class_metric
            values |= {f"{prefix}/{name}": value for name, value in scores.by_class.items()}
            if comparison.champion:
                values[f"champion/{scores.metric}"] = comparison.champion.value
        return {metric_types.MetricKey(name=name): value for name, value in values.items()}
