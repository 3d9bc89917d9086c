"""Compare the config, images, code, libraries and metrics of two runs."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from pixelrail.pipeline.metadata.run_artifacts import RunArtifacts
from pixelrail.schema.base import Record
from pixelrail.schema.config.sections import Config, DataConfig
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.run import Run


class Change(Record):
    """One value in runs `a` and `b`. None means that the run lacks it."""

    name: str
    a: Any
    b: Any


class ImageChanges(Record):
    """Images are identified by content, so a rename is not a change."""

    added: tuple[str, ...]
    removed: tuple[str, ...]
    relabeled: Annotated[tuple[Change, ...], Field(alias="relabelled")]  # class, or mask digest
    moved: tuple[Change, ...]  # split


class RunDiff(Record):
    a: str
    b: str
    settings: tuple[Change, ...]
    images: Annotated[ImageChanges | None, Field(alias="photos")]  # None without both image lists
    code: Change | None
    libraries: tuple[Change, ...]
    metrics: tuple[Change, ...]  # includes unchanged values, as does `by_class`
    by_class: tuple[Change, ...]


def compare_runs(output_directory: OutputDirectory, a: Run, b: Run) -> RunDiff:
    """Return the changes from run `a` to run `b`."""
    artifacts_a, artifacts_b = (RunArtifacts(output_directory, run) for run in (a, b))
    return RunDiff(
        a=a.run,
        b=b.run,
        settings=_list_changes(dict(_flatten_config(a.config)), dict(_flatten_config(b.config))),
        images=_compare_images(artifacts_a.read_images(), artifacts_b.read_images()),
        code=None if a.code == b.code else Change(name="code", a=a.code, b=b.code),
        libraries=_list_changes(a.libraries, b.libraries),
        metrics=_pair_values(_get_overall_metrics(a), _get_overall_metrics(b)),
        by_class=_pair_values(_read_class_metrics(artifacts_a), _read_class_metrics(artifacts_b)),
    )


def get_changed_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings that differ from the defaults, in `--set` syntax."""
    defaults = Config(data=DataConfig(path="?")).model_dump(mode="json", by_alias=True)
    default_values = dict(_flatten_config(defaults))
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in _flatten_config(config)
        if value != default_values.get(key)
    }


def _flatten_config(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each setting with its dotted key, as in `--set`."""
    for section, value in config.items():
        if isinstance(value, Mapping):
            yield from ((f"{section}.{key}", setting) for key, setting in value.items())
        else:
            yield section, value


def _pair_values(a: Mapping[str, Any], b: Mapping[str, Any]) -> tuple[Change, ...]:
    return tuple(Change(name=name, a=a.get(name), b=b.get(name)) for name in {**a, **b})


def _list_changes(a: Mapping[str, Any], b: Mapping[str, Any]) -> tuple[Change, ...]:
    return tuple(pair for pair in _pair_values(a, b) if pair.a != pair.b)


def _get_overall_metrics(run: Run) -> dict[str, float]:
    return {name: value for name, value in run.metrics.items() if not isinstance(value, Mapping)}


def _read_class_metrics(artifacts: RunArtifacts) -> dict[str, float]:
    verdict = artifacts.read_verdict()
    return verdict.overall.candidate.by_class if verdict and verdict.overall else {}


def _compare_images(
    a: list[ImageRecord] | None, b: list[ImageRecord] | None
) -> ImageChanges | None:
    if a is None or b is None:
        return None
    before, after = ({image.id: image for image in images} for images in (a, b))

    def list_field_changes(field: str) -> tuple[Change, ...]:
        return tuple(
            Change(name=image.name, a=old, b=new)
            for image in b
            if image.id in before
            and (old := getattr(before[image.id], field)) != (new := getattr(image, field))
        )

    return ImageChanges(
        added=tuple(sorted(image.name for image in b if image.id not in before)),
        removed=tuple(sorted(image.name for image in a if image.id not in after)),
        relabeled=list_field_changes("label"),
        moved=list_field_changes("split"),
    )
