"""Let Google's libraries query the GCE metadata server for credentials only if GCP is in use."""

import os
import sys

from upath import UPath

BUCKET_URLS = ("gs://", "gcs://")
DISABLE_VARIABLE = "NO_GCE_CHECK"
# Marks DISABLE_VARIABLE as Pixelrail's setting and not the user's, for child processes too.
MARKER_VARIABLE = "PIXELRAIL_SET_NO_GCE_CHECK"


def disable_metadata_check() -> None:
    """Set DISABLE_VARIABLE, unless the user has set it."""
    if DISABLE_VARIABLE not in os.environ:
        os.environ.update({DISABLE_VARIABLE: "true", MARKER_VARIABLE: "true"})
    _update_google_auth()


def restore_metadata_check() -> None:
    """Undo `disable_metadata_check`."""
    if MARKER_VARIABLE in os.environ:
        os.environ[DISABLE_VARIABLE] = "false"
        _update_google_auth()


def create_data_path(url: str) -> UPath:
    """Return the path of a URL from a dataset, which may be in a bucket that the config omits."""
    if url.startswith(BUCKET_URLS):
        restore_metadata_check()
    return UPath(url)


def _update_google_auth() -> None:
    """google.auth reads DISABLE_VARIABLE on import, which may have happened already."""
    if module := sys.modules.get("google.auth.compute_engine._metadata"):
        vars(module)["_NO_GCE_CHECK"] = os.environ[DISABLE_VARIABLE] == "true"
