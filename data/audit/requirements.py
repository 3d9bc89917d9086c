"""Check the requirements that a dataset must meet for training."""

from collections.abc import Iterator

from pixelrail.data.audit.findings import INVALID_KINDS
from pixelrail.data.audit.splits import MIN_TESTED_CLASS_SIZE
from pixelrail.schema.records.dataset import SPLITS, Audit

MIN_SPLIT_SIZE = 2
RECOMMENDED_IMAGE_COUNT = 40  # with fewer, a split is often under MIN_SPLIT_SIZE


def check_skipped_fraction(audit: Audit, row_count: int, max_skipped: float) -> Iterator[str]:
    findings = [finding for finding in audit.findings if finding.kind in INVALID_KINDS]
    invalid_count = sum(len(finding.files) for finding in findings)
    if invalid_count and invalid_count / row_count > max_skipped:
        largest = max(findings, key=lambda finding: len(finding.files))
        yield (
            f"{invalid_count} of {row_count} images are invalid, which exceeds data.max_skipped "
            f"({max_skipped:g}). Fix them or raise the limit. Example: {largest.files[0]}: "
            f"{largest.message}"
        )


def check_split_sizes(audit: Audit) -> Iterator[str]:
    train_size, eval_size, test_size = counts = [getattr(audit.counts, split) for split in SPLITS]
    if min(counts) >= MIN_SPLIT_SIZE:
        return
    yield (
        f"{sum(counts)} usable images give {train_size} for train, {eval_size} for eval and "
        f"{test_size} for test, and each split needs at least {MIN_SPLIT_SIZE}. About "
        f"{RECOMMENDED_IMAGE_COUNT} distinct images are needed, and {MIN_TESTED_CLASS_SIZE} in a "
        "class. Near duplicates, a video's frames and the images of one `group` count as one."
    )
