"""The record of a pipeline run, as stored in ML Metadata."""

from typing import TYPE_CHECKING, Any, Literal

from pixelrail.runtime.html_tables import render_table
from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import TaskName
from pixelrail.schema.records.dataset import SplitCounts
from pixelrail.schema.records.evaluation import GateSummary
from pixelrail.schema.records.model_card import VariantCard, VariantName

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_DISPLAYED_CLASSES = 20

RunState = Literal["running", "pushed", "unchanged", "held", "refused", "failed", "killed"]


class NodeRun(Record):
    id: str
    state: Literal["done", "cached", "failed"]
    seconds: float
    upstream: tuple[str, ...] = ()
    outputs: dict[str, str] = {}  # noqa: RUF012 - paths relative to the output directory


class Run(Record):
    run: str
    state: RunState
    started: float  # seconds since 1970
    ended: float | None = None
    locked: bool = False  # its process locked the output directory, so a free lock means it ended
    config: dict[str, Any]
    code: str
    libraries: dict[str, str]
    fingerprint: str | None = None  # of all that the DAG's nodes were keyed by
    nodes: tuple[NodeRun, ...] = ()
    task: TaskName | None = None
    classes: tuple[str, ...] = ()
    counts: SplitCounts = SplitCounts()
    metrics: dict[str, Any] = {}  # noqa: RUF012
    decision: GateSummary | None = None
    thresholds: dict[str, float] = {}  # noqa: RUF012
    parity_max_diff: int | None = None
    variants: dict[VariantName, VariantCard] = {}  # noqa: RUF012
    model_id: str | None = None
    version: int | None = None  # served when the run ended
    reasons: tuple[str, ...] = ()  # why it was held, was refused or failed
    notes: tuple[str, ...] = ()
    exit_code: int = 0

    @property
    def pushed(self) -> bool:
        return self.state == "pushed"

    def get_output(self, node: str, key: str) -> str | None:
        return next((each.outputs.get(key) for each in self.nodes if each.id == node), None)

    def to_summary(self) -> dict[str, Any]:
        """Return the JSON object that `pixelrail run --json` prints."""
        fields = {"run", "state", "version", "task", "classes", "counts", "metrics", "reasons"}
        fields |= {"decision", "thresholds", "parity_max_diff", "variants", "notes"}
        return self.model_dump(mode="json", include=fields) | {
            "pushed": self.pushed,
            "seconds": {node.id: node.seconds for node in self.nodes},
        }

    def to_dataframe(self) -> "DataFrame":
        """Return one row, so that runs concatenate. A metric by class has a column per class."""
        import pandas

        row = self.model_dump(include={"run", "state", "version", "task", "counts"}) | self.metrics
        return pandas.json_normalize(row | {"reasons": " ".join(self.reasons)})

    def _repr_html_(self) -> str:
        counts = ", ".join(f"{count:,} {split}" for split, count in self.counts)
        rows = [("served version", self.version), ("task", self.task), ("images", counts)]
        rows += [item for item in self.metrics.items() if not isinstance(item[1], dict)]
        rows += [("reason", text) for text in self.reasons] + [
            ("note", text) for text in self.notes
        ]
        page = render_table((), rows, f"Run {self.run}: {self.state}")
        if not (self.decision and (by_class := self.decision.class_metrics)):
            return page
        ranked = sorted(by_class.items(), key=lambda item: item[1].f1)[:MAX_DISPLAYED_CLASSES]
        cells = [(name, each.precision, each.recall, each.f1) for name, each in ranked]
        caption = f"{len(ranked)} of {len(by_class):,} classes on test, the weakest first"
        return page + render_table(("Class", "Precision", "Recall", "F1"), cells, caption)
