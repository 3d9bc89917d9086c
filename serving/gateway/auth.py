"""Read the bearer token that the gateway requires and its clients send."""

import os
import re

from pixelrail.schema.errors import UsageError

TOKEN_VARIABLE = "PIXELRAIL_TOKEN"


def get_bearer_token() -> str | None:
    if TOKEN_VARIABLE not in os.environ:
        return None
    token = os.environ[TOKEN_VARIABLE].strip()  # a secret made from a file ends in a newline
    # An empty token is probably a secret that failed to load, and must not disable authentication.
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"{TOKEN_VARIABLE} must be ASCII, with no spaces, and not empty.")
    return token
