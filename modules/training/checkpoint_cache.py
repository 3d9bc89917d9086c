"""Cache a job's final checkpoints, so that new operating targets repeat no epoch."""

import io
import zipfile

from pixelrail.modules.caching.file_cache import FileCache
from pixelrail.modules.training.checkpoints import FILE_PATTERN, list_checkpoint_files
from pixelrail.modules.training.job import TrainingJob
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.runtime.hashing import compute_code_fingerprint
from pixelrail.schema.output_directory import OutputDirectory


class CheckpointCache:
    """A restored checkpoint cannot be stale: training reads only the directory of its own key."""

    def __init__(self, job: TrainingJob) -> None:
        output_directory = OutputDirectory.from_path(job.out)
        self._root = output_directory.checkpoints
        self._cache = FileCache(output_directory.cache / "weights", compute_code_fingerprint())
        self._job_key = job.model_dump_json(exclude={"config": {"gate"}})

    def restore_checkpoints(self) -> None:
        if content := self._cache.get(self._job_key):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                for name in filter(FILE_PATTERN.fullmatch, archive.namelist()):
                    write_atomically(self._root / name, archive.read(name))

    def save_checkpoints(self, training_key: str) -> None:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for file in list_checkpoint_files(self._root):
                if file.parts[-3] == training_key:
                    archive.writestr("/".join(file.parts[-3:]), file.read_bytes())
        self._cache.put(self._job_key, content.getvalue())
