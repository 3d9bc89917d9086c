"""A resumable batch job: predictions that are written to tables and directories."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pixelrail.modules.tasks.annotation_writer import AnnotatedImage
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.serving.batch.checkpoint import get_checkpoint_path, open_checkpoint
from pixelrail.serving.batch.inputs import to_absolute
from pixelrail.serving.batch.predictor import BatchPredictor, BatchResult
from pixelrail.serving.batch.tables import CsvFile, ParquetFile, TableFile
from pixelrail.serving.model import Model


class BatchJob:
    """Needs a table, or a `predictor` that writes PNG or annotation files."""

    def __init__(
        self,
        predictor: BatchPredictor,
        card: ModelCard,
        csv: str | None,
        parquet: str | None,
        has_videos: bool = False,
    ) -> None:
        self._predictor = predictor
        self._tables: list[TableFile] = [ParquetFile(parquet, card, has_videos)] if parquet else []
        self._tables += [CsvFile(csv, card, has_videos)] if csv else []
        if len({table.path for table in self._tables}) < len(self._tables):
            raise UsageError(f"--csv and --parquet are both {csv}. Specify two files.")
        for writer in predictor.annotation_writers:
            if any(to_absolute(str(writer.path)) == str(table.path) for table in self._tables):
                raise UsageError(f"{writer.path} is given for two outputs. Specify two paths.")

    @contextlib.contextmanager
    def open_results(self, model: Model, resume: bool) -> Iterator[Iterable[BatchResult]]:
        """Yield the results, all of which must be consumed. The tables appear on a normal exit."""
        path, card = self._get_checkpoint_path(), model.card
        model_name = f"version {model.version} ({compute_digest(card.model_dump_json())[:8]})"
        with open_checkpoint(path) as checkpoint, contextlib.ExitStack() as stack:
            checkpoint.start_job({"model": model_name, "variant": model.variant}, resume)
            writers = [stack.enter_context(table.open_writer(path.name)) for table in self._tables]
            annotation_writers = [
                stack.enter_context(writer.open_writer(path.name))
                for writer in self._predictor.annotation_writers
            ]

            def write_results() -> Iterator[BatchResult]:
                for result in self._predictor.predict_images(model, checkpoint):
                    for write_row in writers:
                        write_row(result.cells)
                    if result.annotation:
                        for write_image in annotation_writers:
                            write_image(AnnotatedImage(*result.annotation))
                    yield result

            yield write_results()

    def _get_checkpoint_path(self) -> Path:
        paths = [table.path for table in self._tables]
        paths += [writer.path for writer in self._predictor.annotation_writers]
        if paths:
            return get_checkpoint_path(paths[0].parent, paths[0].name)
        # Concurrent jobs with different inputs may share a directory.
        directory = self._predictor.png_writers[0].directory
        return get_checkpoint_path(directory, *map(os.path.abspath, self._predictor.paths))
