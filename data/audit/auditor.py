"""Decide from the inspected rows which images are used, which are skipped, and why.

`pixelrail check` and PhotoIntake both call `audit_rows`, which is independent of row order.
"""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pixelrail.data.audit import requirements
from pixelrail.data.audit.assignment import assign_images
from pixelrail.data.audit.champion_data import ChampionData
from pixelrail.data.audit.corrections import apply_corrections
from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.image_table import AcceptedImage, AcceptedImages, create_image_table
from pixelrail.data.audit.inspection import ImageMetadata, RejectedRow, inspect_row
from pixelrail.data.audit.quality_audit import QualityAudit
from pixelrail.data.audit.splits import MIN_TESTED_CLASS_SIZE
from pixelrail.data.rasters.blocks import count_source_images, plan_blocks, report_blocks, set_tile
from pixelrail.data.rasters.rows import split_large_rows
from pixelrail.data.sources.broken_links import list_broken_link_rejections
from pixelrail.data.sources.discovery import Source
from pixelrail.data.sources.shared_listing import DataListing
from pixelrail.data.storage.store import ShardStore
from pixelrail.data.targets import LabeledImages, TargetFormat
from pixelrail.data.video.rows import count_image_rows, read_image_rows, report_videos
from pixelrail.runtime import progress
from pixelrail.runtime.compact_maps import create_category_map
from pixelrail.runtime.concurrency import map_adaptively
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import DataRejectedError, UsageError
from pixelrail.schema.records.dataset import SPLITS, Audit, MaskEncoding, Split, SplitCounts


@dataclass(frozen=True)
class AuditResult:
    audit: Audit
    accepted: AcceptedImages


def audit_data(
    config: Config, formats: Sequence[TargetFormat], cache: ShardStore | None = None
) -> AuditResult:
    """Inspect and audit the config's data in this process."""
    listing = DataListing(config, formats)
    targets, unmatched = listing.source.targets, listing.list_unmatched_patterns()
    rows = inspect_source(listing.source, config, cache)
    del listing  # its rows are freed once they are inspected
    return audit_rows(rows, targets, config, cache, unmatched_patterns=unmatched)


def inspect_source(
    source: Source, config: Config, cache: ShardStore | None
) -> Iterator[ImageMetadata | RejectedRow]:
    targets, layout = source.targets, plan_blocks(source, config)
    rows = split_large_rows(read_image_rows(source, config, cache), layout, targets, config)
    with progress.show_bar("Reading images", None if layout else count_image_rows(source)) as bar:
        for row in map_adaptively(lambda row: inspect_row(row, targets, config, cache), rows):
            yield row
            bar.advance()


def audit_rows(
    rows: Iterable[ImageMetadata | RejectedRow],
    targets: TargetFormat,
    config: Config,
    cache: ShardStore | None = None,
    baseline: ChampionData | None = None,
    unmatched_patterns: Sequence[str] = (),
) -> AuditResult:
    """Resolve labels, assign splits, and collect the findings and rejections."""
    findings, usable, rejections = FindingCollector(), create_image_table(), []
    for pattern in unmatched_patterns:
        findings.add_finding(
            "unmatched_pattern",
            f"`{pattern}` in data.exclude matches no file. Write it relative to the data "
            "directory, or remove it.",
        )
    total_count, quality = 0, QualityAudit()
    for index, row in enumerate(rows):
        total_count += 1
        if isinstance(row, RejectedRow):
            findings.add_grouped_finding(row.kind, row.cause, row)
        else:
            usable[index] = row
            quality.add_image(index, row)
    try:
        labeled = targets.resolve_labels(usable, config.data, findings)
    except DataRejectedError as error:
        labeled = LabeledImages(create_image_table(), create_category_map(), {})
        rejections = list(error.args)

    if baseline and baseline.card.task != targets.task_name:
        baseline = None
    assignment = assign_images(labeled, targets, config.data.class_map, baseline, findings, cache)
    accepted, images = assignment.accepted, assignment.accepted.images
    apply_corrections(accepted, labeled, targets, config.data, findings)
    value_range = quality.resolve_value_range(accepted, config)
    quality.report_issues(images, value_range, findings)
    class_counts = {split: Counter[str]() for split in SPLITS}
    for index in images:
        class_counts[accepted.splits[index]].update(labeled.image_classes[index])
    eval_source_counts = _count_eval_sources(accepted, labeled)
    classes = labeled.classes or tuple(sorted(sum(class_counts.values(), Counter[str]())))
    _report_untested_classes(classes, class_counts, findings)
    report_videos(images.values(), findings)
    tile = report_blocks(images.values(), targets, config, findings)
    remaining = replace(labeled, classes=classes, images=images)
    task_rejections = targets.check_dataset(
        remaining, class_counts, set_tile(config, tile), findings
    )

    sizes = Counter[str](accepted.splits[index] for index in images)
    audit = Audit(
        task=targets.task_name,
        classes=classes,
        counts=SplitCounts(**sizes, skipped=total_count - len(accepted)),
        findings=findings.list_findings(),
        mask_encoding=labeled.encoding,
        value_range=value_range,
        tile=tile,
        untrained=tuple(name for name in classes if not class_counts["train"][name]),
        object_counts=targets.count_objects(images.values()),
        eval_source_counts=eval_source_counts,
        slices=tuple(sorted({name for image in usable.values() for name in image.slices})),
        fingerprint=_compute_fingerprint(accepted.values(), classes, labeled.encoding),
        thumbnails=findings.render_thumbnails(itertools.chain(images.values(), usable.values())),
        data_changes=assignment.data_changes,
    )
    rejections = rejections or task_rejections or [*requirements.check_split_sizes(audit)]
    broken_links = list_broken_link_rejections(audit.findings)
    row_count = total_count - len(usable) + count_source_images(usable.values())
    skipped = requirements.check_skipped_fraction(audit, row_count, config.data.max_skipped)
    return AuditResult(
        audit.model_copy(update={"rejections": (*broken_links, *skipped, *rejections)}), accepted
    )


def check_config_fits_data(config: Config, audit: Audit, targets: TargetFormat) -> None:
    """Raise `UsageError` for a setting that is incompatible with the data."""
    targets.resolve_preprocessing(config)
    if audit.ok and (unknown := [name for name in config.gate.slices if name not in audit.slices]):
        raise UsageError(
            f"gate.slices: the data has no column `{unknown[0]}`. "
            f"It has: {', '.join(audit.slices) or 'none'}."
        )


def _count_eval_sources(accepted: AcceptedImages, labeled: LabeledImages) -> Counter[str]:
    """Return each class's number of independent images in `eval`."""
    pairs = {
        (name, accepted.source_ids.get(row) or accepted.images[row].id)
        for row in accepted
        if accepted.splits[row] == "eval"
        for name in labeled.image_classes[row]
    }
    return Counter(sorted(name for name, _ in pairs))


def _report_untested_classes(
    classes: Sequence[str], class_counts: Mapping[Split, Counter[str]], findings: FindingCollector
) -> None:
    sizes = sum(class_counts.values(), Counter[str]())
    for name in classes:
        if sizes[name] and not class_counts["test"][name]:
            findings.add_finding(
                "untested",
                f"None of the {sizes[name]} images of `{name}` is in test, so the gate cannot "
                f"evaluate it. Add distinct images: a class needs {MIN_TESTED_CLASS_SIZE}, and "
                "those in one group count as one.",
            )


def _compute_fingerprint(
    accepted: Iterable[AcceptedImage], classes: Sequence[str], encoding: MaskEncoding | None
) -> str:
    """Hash the data without file names, so that every kind of source gives the same result."""
    digest = hashlib.sha256(ascii((classes, encoding)).encode())
    for each in accepted:
        slices = sorted(each.image.slices.items())
        content_key = each.image.digest or each.image.id
        digest.update(ascii((content_key, each.image.label, each.split, slices)).encode())
    return digest.hexdigest()
