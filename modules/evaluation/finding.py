"""The result of one rule of the gate."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    action: Literal["refuse", "hold", "note"]
    message: str
