"""List a run's likely label errors from what its Trainer stored, and write the review page."""

from collections.abc import Sequence

from pixelrail.data.images.visualization import decode_oriented, encode_thumbnail
from pixelrail.modules.review.stored_data import ReviewData
from pixelrail.modules.review.task_review import LabelIssue
from pixelrail.modules.tasks.registry import get_task
from pixelrail.pipeline.review.page import PageEntry, render_page
from pixelrail.pipeline.review.result import DISPLAYED_ROW_COUNT, ISSUE_COLUMNS, Review
from pixelrail.runtime import progress
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.runtime.formatting import format_count
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import UsageError
from pixelrail.schema.feature_keys import IMAGE
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import PathOrUrl
from pixelrail.schema.records.corrections import read_corrections
from pixelrail.schema.records.run import Run

PAGE_FILE = "review.html"
DEFAULT_PAGE_COUNT = 200
MAX_PAGE_COUNT = 2000
PREVIEW_SIZE = 640


def review_labels(
    out: PathOrUrl, *, count: int = DEFAULT_PAGE_COUNT, run: str | None = None
) -> Review:
    """Rank the likely label errors of all splits, and write the page to `out`.

    Args:
        out: An output directory.
        count: The maximum number of images on the page. The result has all of them.
        run: A run's id or number. The default is the last run that trained a model.
    """
    if count < 1:
        raise UsageError(f"count must be at least 1. Received: {count}.")
    record, data = _open_review_data(out, run)
    card, images = data.issue_list.card, {image.id: image for image in data.images}
    targets = get_task(card.task).targets
    paths = Config.model_validate(record.config).data.correction_paths
    corrections = read_corrections(paths, card.task)
    reviewed = {
        (c.id, frozenset(parts))
        for c in corrections
        for parts in (c.old, c.new)
        if parts is not None
    }
    parts = {i.id: targets.split_label(images[i.id].label) for i in data.issue_list.issues}
    issues = [i for i in data.issue_list.issues if (i.id, frozenset(parts[i.id])) not in reviewed]
    shown = issues[: min(count, MAX_PAGE_COUNT)]
    previews, thumbnails = _render_previews(data, shown)
    if len(previews) < len(shown):
        progress.log_warning(
            f"The images of run {record.run} were pruned, so the page cannot show them. Run the "
            "pipeline again to restore them."
        )
    entries = [PageEntry(images[i.id], parts[i.id], i, previews.get(i.id)) for i in shown]
    page, shown_count = render_page(entries, card, corrections)
    write_atomically(path := data.output_directory.root / PAGE_FILE, page.encode())
    cells = (
        (rank, images[i.id].name, images[i.id].split, i.kind, i.label, i.suggested)
        for rank, i in enumerate(issues, 1)
    )
    rows = [
        dict(zip(ISSUE_COLUMNS, (*each, round(issue.score, 4), issue.id), strict=True))
        for each, issue in zip(cells, issues, strict=True)
    ]
    summary = (
        f"{len(rows):,} of {format_count(len(images), 'image')} in run {record.run} may be "
        f"mislabeled. The page has {'all' if shown_count == len(rows) else shown_count} of them."
    )
    return Review(summary, str(path), ISSUE_COLUMNS, rows, thumbnails)


def _open_review_data(out: PathOrUrl, run_name: str | None) -> tuple[Run, ReviewData]:
    from pixelrail.pipeline.metadata.history import History

    history = History.open(out)
    for run in [history.find_run(run_name)] if run_name else reversed(history.runs):
        if artifact := run.get_output(NodeId.TRAINER, "model"):
            if data := ReviewData.from_artifact(history.output_directory, artifact):
                return run, data
            raise UsageError(
                f"Run {run.run} has no review data: an earlier Pixelrail trained it, or its "
                "artifacts were deleted. Repeat `pixelrail run` with the same data and --out."
            )
    subject = f"Run {run_name} has" if run_name else f"{out} has"
    raise UsageError(f"{subject} no trained model to review with. `pixelrail run` trains one.")


def _render_previews(
    data: ReviewData, issues: Sequence[LabelIssue]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the page's base64 JPEGs, and smaller ones of the first issues, by image id."""
    card, issues_by_id = data.issue_list.card, {issue.id: issue for issue in issues}
    review, first_ids = get_task(card.task).review, {i.id for i in issues[:DISPLAYED_ROW_COUNT]}
    previews, thumbnails = {}, {}

    def render_preview(entry: tuple[str, dict[str, bytes]]) -> None:
        image_id, record = entry
        image = decode_oriented(record[IMAGE], PREVIEW_SIZE // 2, card.preprocessing)
        scale = PREVIEW_SIZE / max(image.size)
        if scale < 1 or not review.uses_features:  # an overlay needs room on a small image
            image = image.resize(
                (round(image.width * scale) or 1, round(image.height * scale) or 1)
            )
        image = review.render_issue(image, record, issues_by_id[image_id], card)
        previews[image_id] = encode_thumbnail(image, 2 * PREVIEW_SIZE)
        if image_id in first_ids:
            thumbnails[image_id] = encode_thumbnail(image)

    with progress.show_bar("Rendering images", len(issues)) as bar:
        for _ in map_in_threads(render_preview, data.iterate_records(issues_by_id)):
            bar.advance()
    return previews, thumbnails
