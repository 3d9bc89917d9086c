"""Open the OUT argument of the commands that read the run history."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pixelrail.pipeline.metadata.history import History


def open_history(out: str) -> "History":
    """Open the run history in `out`. This requires ML Metadata, but not the rest of TFX."""
    from pixelrail.pipeline.setup.environment import require_tfx

    if find_spec("ml_metadata") is None:
        require_tfx()
    from pixelrail.pipeline.metadata.history import History

    return History.open(out)
