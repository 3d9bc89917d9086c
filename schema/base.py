"""The base of every typed record that is stored as JSON."""

from typing import Self

from pydantic import BaseModel, ConfigDict
from upath import UPath

from pixelrail.runtime.filesystem import write_atomically

FORMAT_VERSION = 1
"""The format version of output directories and model cards."""


class Record(BaseModel):
    # Building validators on first use keeps `--help` and unchanged runs fast.
    # A field's alias is its JSON key, which the format fixes.
    model_config = ConfigDict(
        frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True
    )

    @classmethod
    def read(cls, path: UPath) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def write(self, path: UPath) -> None:
        write_atomically(path, self.model_dump_json(indent=1).encode())


class Section(Record):
    """A part of the config, where an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_by_name=False)
