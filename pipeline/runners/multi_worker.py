"""Multi-worker runs: the chief runs the DAG, and the other workers only train."""

import contextlib
from collections.abc import Iterator

from pixelrail.modules.training import distribution
from pixelrail.schema.errors import UsageError


@contextlib.contextmanager
def run_as_chief() -> Iterator[None]:
    """Join the cluster, and release the workers on exit, even if no training was needed."""
    if not distribution.is_chief():
        raise UsageError("Only the chief runs the pipeline. Other workers call `run_as_worker`.")
    distribution.join_cluster()
    yield
    # Skipped on error: workers may be mid-step, and exit when the chief disconnects.
    distribution.broadcast_message()


def run_as_worker() -> None:
    """Run the chief's training jobs until its run ends."""
    distribution.join_cluster()
    from pixelrail.modules.training.run_fn import run_worker_jobs

    run_worker_jobs()
