"""Fit the dataset's value range, and report the images whose quality metrics are outliers."""

from dataclasses import replace

from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.image_table import AcceptedImages
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.images.quality import QUALITY_MESSAGES, find_quality_issues, rescale_metrics
from pixelrail.data.images.value_range import fit_value_range
from pixelrail.runtime.compact_maps import IndexMap, create_category_map, create_file_backed_map
from pixelrail.schema.config.sections import Config, ValueRange


class QualityAudit:
    """Sees each image while its metrics are in memory, so that few are read again."""

    def __init__(self) -> None:
        self._issues: IndexMap[tuple[str, ...]] = create_category_map()
        self._sample_ranges: IndexMap[ValueRange] = create_file_backed_map()  # of deep images

    def add_image(self, row: int, image: ImageMetadata) -> None:
        self._issues[row] = find_quality_issues(image.height, image.width, image.quality)
        if sample_range := image.quality.sample_range:
            self._sample_ranges[row] = sample_range

    def resolve_value_range(self, accepted: AcceptedImages, config: Config) -> ValueRange | None:
        if config.data.value_range != "auto":
            return config.data.value_range
        rows = (row for row in accepted if accepted.splits[row] == "train")
        ranges = list(filter(None, map(self._sample_ranges.get, rows)))
        return fit_value_range(ranges) if ranges else None

    def report_issues(
        self,
        images: IndexMap[ImageMetadata],
        value_range: ValueRange | None,
        findings: FindingCollector,
    ) -> None:
        """Also rescale the metrics of each deep image in `images` to `value_range`."""
        for row, image in images.items():
            if row in self._sample_ranges:
                metrics = rescale_metrics(image.quality, value_range)
                images[row] = image = replace(image, metrics=metrics)
                self.add_image(row, image)
            issues = ((kind, QUALITY_MESSAGES[kind]) for kind in self._issues[row])
            for kind, message in (*issues, *image.notes):
                findings.add_grouped_finding(kind, message, image)
