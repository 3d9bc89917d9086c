"""The optional fields that the gateway adds to a task's response for `?pictures=true`."""

from typing import Annotated

from pydantic import Field

InputPreview = Annotated[
    str | None, Field(alias="seen", description="With `pictures`: the input, base64 PNG.")
]
Overlay = Annotated[str | None, Field(description="With `pictures`: a base64 JPEG.")]
