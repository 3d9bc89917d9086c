"""The settings of a run. docs/config.md describes each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from pixelrail.modules.tasks.registry import TASK_PACKAGES
from pixelrail.schema.base import Section
from pixelrail.schema.class_names import normalize_class_name
from pixelrail.schema.config.kubeflow import KubeflowConfig

DEFAULT_RESIZE = 256
MAX_SIZE_LIMIT = 100_000

TaskName = str
Precision = Literal["float32", "bfloat16", "float16"]
MetricName = Literal[
    "accuracy", "balanced_accuracy", "macro_f1", "mean_iou", "map", "map50", "micro_f1"
]
OptimizerName = Literal["adamw", "muon", "adam", "sgd", "rmsprop", "lion"]
LossName = Literal["cross_entropy", "focal", "dice", "cross_entropy_dice"]
Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, le=1)]
TargetRate = Annotated[float, Field(gt=0, lt=1)]  # no sample can show a rate of 1
ImageSize = Annotated[int, Field(ge=32, le=4096)]
ColumnName = Annotated[str, AfterValidator(str.lower)]  # manifest headers ignore case
DataPath = Annotated[str, Field(min_length=1)]
ClassName = Annotated[str, Field(pattern=r"\S")]
BatchSize = Annotated[int, Field(gt=0, le=65_536)]
EpochCount = Annotated[int, Field(gt=0, le=100_000)]
SizeLimit = Annotated[float, Field(gt=0, le=MAX_SIZE_LIMIT)]  # megapixels or megabytes
MaskValue = int | tuple[int, int, int]
ValueRange = tuple[float, float]  # the sample values that become black and white


def _check_value_range(value_range: ValueRange) -> ValueRange:
    if value_range[0] >= value_range[1]:
        raise ValueError("must be [low, high], with low below high")
    return value_range


MaskOrientation = Literal["displayed", "stored"]  # after or before the image's EXIF orientation
RunLengthOrder = Literal["columns", "rows"]


class DataConfig(Section):
    path: DataPath | Annotated[tuple[DataPath, ...], Field(min_length=1)]
    exclude: tuple[DataPath, ...] = ()  # glob patterns
    corrections: DataPath | tuple[DataPath, ...] | None = None  # from the review page
    classes: tuple[str, ...] | None = None
    class_map: dict[ClassName, ClassName] = {}  # noqa: RUF012 - old name: new name
    mask_values: dict[str, MaskValue] | tuple[MaskValue, ...] | None = None
    mask_threshold: Annotated[int, Field(gt=0, le=65_535)] | None = None
    mask_orientation: MaskOrientation | None = None
    box_orientation: MaskOrientation | None = None
    run_length_order: RunLengthOrder | None = None
    pinned_schema: str | None = Field(None, alias="schema")  # `schema` is a pydantic method
    max_skipped: Fraction = 0.05
    frames_per_video: Annotated[int, Field(gt=0, le=100_000)] = 50  # the maximum
    block_size: Annotated[int, Field(ge=64, le=4096)] | Auto = "auto"
    value_range: Annotated[ValueRange, AfterValidator(_check_value_range)] | Auto = "auto"

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def correction_paths(self) -> tuple[str, ...]:
        return (self.corrections,) if isinstance(self.corrections, str) else self.corrections or ()

    @model_validator(mode="after")
    def _check_class_map(self) -> Self:
        """The map also applies to a champion that was trained with it, so it must be idempotent."""
        targets = {
            normalize_class_name(old): normalize_class_name(new)
            for old, new in self.class_map.items()
        }
        for old, new in self.class_map.items():
            new_key = normalize_class_name(new)
            if targets.get(new_key, new_key) != new_key:
                raise ValueError(
                    f"class_map maps `{old}` to `{new}`, which it also renames. "
                    "Map each old name directly to its final name"
                )
        return self


class Limits(Section):
    megapixels: SizeLimit = 210
    decoded_megapixels: SizeLimit = 65  # of a file that cannot be decoded at a reduced scale
    upload_mb: SizeLimit = 64
    file_mb: SizeLimit = 100

    @model_validator(mode="before")
    @classmethod
    def _inherit_megapixels(cls, values: Any) -> Any:
        """An explicit `megapixels` applies to every format, unless both limits are set."""
        limit = values.get("megapixels") if isinstance(values, dict) else None
        # An invalid limit is not inherited, so that it is reported once.
        if isinstance(limit, int | float) and 0 < limit <= MAX_SIZE_LIMIT:
            return {"decoded_megapixels": limit} | values
        return values


class PreprocessConfig(Section):
    resize: ImageSize | None = None  # None: the task's default
    crop: ImageSize | None = None
    tile: ImageSize | None = None
    overlap: Annotated[int, Field(ge=0, le=2048)] | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.crop and self.crop > (resize := self.resize or DEFAULT_RESIZE):
            raise ValueError(f"crop ({self.crop}) cannot be larger than resize ({resize})")
        if self.tile and self.overlap and self.overlap > self.tile // 2:
            raise ValueError(f"overlap ({self.overlap}) can be at most half of tile ({self.tile})")
        return self


class ModelConfig(Section):
    backbone: str = "auto"
    finetune: bool = False
    unfreeze: Annotated[float, Field(gt=0, le=1)] = 0.34
    custom: str | None = None
    precision: Precision | Literal["int8"] | Auto = "auto"


class TrainConfig(Section):
    epochs: EpochCount | Auto = "auto"
    batch_size: BatchSize | Auto = "auto"
    optimizer: OptimizerName | Auto = "auto"
    learning_rate: PositiveFloat | Auto = "auto"
    weight_decay: Annotated[float, Field(ge=0)] | Auto = "auto"
    schedule: Literal["cosine", "constant"] = "cosine"
    loss: LossName | Auto = "auto"
    label_smoothing: Fraction | Auto = "auto"
    metrics: Annotated[tuple[MetricName, ...], Field(min_length=1)] | Auto = "auto"
    patience: EpochCount | Auto = "auto"
    balance: Fraction | Auto = "auto"
    false_positive_rate: Annotated[float, Field(gt=0, le=0.5)] | Auto = "auto"  # of good images
    augment: bool = True
    finetune_epochs: EpochCount = 4
    finetune_batch_size: BatchSize = 16
    finetune_learning_rate: PositiveFloat | Auto = "auto"
    finetune_weight_decay: Annotated[float, Field(ge=0)] = 0.05
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0  # the range that NumPy accepts
    strategy: Literal["auto", "one_device", "mirrored", "multi_worker"] = "auto"


class TuneConfig(Section):
    trials: Annotated[int, Field(ge=0, le=10_000)] = 0


class GateConfig(Section):
    min: Fraction | None = None
    max_drop: Fraction = 0
    min_recall: dict[ClassName, TargetRate] = {}  # noqa: RUF012
    min_precision: dict[ClassName, TargetRate] = {}  # noqa: RUF012
    slices: tuple[ColumnName, ...] = ()
    accept_data_change: bool = False


class CacheConfig(Section):
    max_gb: Annotated[float, Field(ge=0)] = 8


def _check_task_name(name: str) -> str:
    if name != "auto" and name not in TASK_PACKAGES:
        raise ValueError(f"must be one of: auto, {', '.join(sorted(TASK_PACKAGES))}")
    return name


class Config(Section):
    data: DataConfig
    task: Annotated[TaskName, AfterValidator(_check_task_name)] = "auto"
    limits: Limits = Limits()
    preprocess: PreprocessConfig = PreprocessConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    tune: TuneConfig = TuneConfig()
    gate: GateConfig = GateConfig()
    cache: CacheConfig = CacheConfig()
    beam_args: tuple[str, ...] = ()
    kubeflow: KubeflowConfig = KubeflowConfig()
