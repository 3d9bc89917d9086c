"""Load the curated and pinned TFDV schemas, and list their violations."""

from collections.abc import Iterator, Mapping
from importlib import resources

import tensorflow_data_validation as tfdv
from google.protobuf import text_format
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies, AnomalyInfo
from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList
from upath import UPath

from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.schema import feature_keys
from pixelrail.schema.config.sections import DataConfig, TaskName
from pixelrail.schema.errors import UsageError
from pixelrail.schema.feature_keys import get_split_directory
from pixelrail.schema.records.dataset import SPLITS

SCHEMA_FILE = "schema.pbtxt"
STATISTICS_FILE = "FeatureStats.pb"
ANOMALIES_FILE = "SchemaDiff.pb"


def load_pinned_schema(data: DataConfig) -> Schema:
    """Load the file at `data.schema`, and add the names in `data.classes` to its label domain."""
    path = data.pinned_schema
    try:
        schema = text_format.Parse(UPath(str(path)).read_text("utf-8-sig"), Schema())
    except OSError as error:
        raise UsageError(f"data.schema: {path} cannot be read: {error.strerror}.") from None
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise UsageError(f"data.schema: {path} is not a text-format schema: {error}") from None
    for feature in schema.feature:
        has_string_domain = feature.WhichOneof("domain_info") in ("domain", "string_domain")
        if feature.name == feature_keys.LABEL and has_string_domain:
            domain = tfdv.get_domain(schema, feature.name)
            domain.value.extend(name for name in data.classes or () if name not in domain.value)
    return schema


def build_image_schema() -> Schema:
    """Return Transform's input schema, which has only the image feature."""
    schema = Schema()
    image = schema.feature.add(name=feature_keys.IMAGE, type=BYTES)
    image.presence.min_fraction = 1
    image.shape.SetInParent()
    return schema


def write_schema(schema: Schema, artifact: UPath) -> None:
    text = text_format.MessageToString(schema, as_utf8=True)
    write_atomically(artifact / SCHEMA_FILE, text.encode())


def read_statistics(path: UPath) -> DatasetFeatureStatisticsList:
    return DatasetFeatureStatisticsList.FromString(path.read_bytes())


def list_schema_violations(
    statistics: UPath, anomalies: UPath, task: TaskName, pinned_path: str | None
) -> list[str]:
    """Return the violations in StatisticsGen's and ExampleValidator's artifacts.

    An inferred schema only describes the contents of `train`, so its only anomaly that counts as
    a violation is a label that is missing from `train`.
    """
    text = resources.files("pixelrail.schema").joinpath("curated.pbtxt").read_text()
    curated = text_format.Parse(text, Schema())
    for name in get_task(task).targets.described_features:
        curated.feature.add(name=name, type=BYTES).presence.min_fraction = 1
    reasons = []
    for split in SPLITS:
        split_statistics = read_statistics(get_split_directory(statistics, split) / STATISTICS_FILE)
        curated_result = tfdv.validate_statistics(split_statistics, curated)
        reasons += [
            f"In {split}, `{name}` violates the curated schema: {cause}"
            for name, kind, cause in _iterate_errors(curated_result.anomaly_info)
            if kind != AnomalyInfo.SCHEMA_NEW_COLUMN  # a slice column
        ]
        path = get_split_directory(anomalies, split) / ANOMALIES_FILE
        result = Anomalies.FromString(path.read_bytes())
        by_feature = {**result.anomaly_info, "data": result.dataset_anomaly_info}
        for name, kind, cause in _iterate_errors(by_feature):
            is_new_value = kind == AnomalyInfo.ENUM_TYPE_UNEXPECTED_STRING_VALUES
            if pinned_path:
                advice = "Fix the data, or edit the schema if the change is intended."
                reasons.append(f"In {split}, `{name}` violates {pinned_path}: {cause} {advice}")
            elif name == feature_keys.LABEL and is_new_value:
                reasons.append(f"{split} has a label that train lacks. {cause} Add it to train.")
    return reasons


def _iterate_errors(anomalies: Mapping[str, AnomalyInfo]) -> Iterator[tuple[str, int, str]]:
    for name, anomaly in sorted(anomalies.items()):
        if anomaly.severity == AnomalyInfo.ERROR:
            for reason in anomaly.reason:
                yield name.strip("'"), reason.type, f"{reason.description.strip(' .')}."
