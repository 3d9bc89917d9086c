"""Open an output directory's ML Metadata, without TFX or TensorFlow."""

import os
from urllib.parse import unquote, urlsplit

from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import ConnectionConfig

from pixelrail.runtime.filesystem import is_local
from pixelrail.schema.errors import PixelrailError, UsageError
from pixelrail.schema.output_directory import (
    METADATA_PASSWORD_VARIABLE,
    METADATA_URL_VARIABLE,
    OutputDirectory,
)


def get_connection_config(output_directory: OutputDirectory) -> ConnectionConfig:
    """Return the MySQL database in METADATA_URL_VARIABLE, or else the local SQLite file."""
    config = ConnectionConfig()
    if url_text := os.environ.get(METADATA_URL_VARIABLE):
        url = urlsplit(url_text)
        if url.scheme != "mysql" or not (url.hostname and url.username and url.path[1:]):
            raise UsageError(
                f"{METADATA_URL_VARIABLE} must match mysql://USER@HOST[:PORT]/DATABASE."
            )
        config.mysql.host, config.mysql.port = url.hostname, url.port or 3306
        config.mysql.user, config.mysql.database = unquote(url.username), url.path[1:]
        config.mysql.password = os.environ.get(METADATA_PASSWORD_VARIABLE, "")
    elif is_local(root := output_directory.root):
        config.sqlite.filename_uri = output_directory.metadata.path
        config.sqlite.connection_mode = config.sqlite.READWRITE_OPENCREATE
    else:
        raise UsageError(
            f"SQLite needs a local path, not {root}. Set {METADATA_URL_VARIABLE} to use MySQL."
        )
    return config


def open_store(output_directory: OutputDirectory) -> MetadataStore:
    config = get_connection_config(output_directory)
    try:
        return MetadataStore(config)
    except RuntimeError as error:
        if not config.HasField("mysql"):
            raise
        mysql, cause = config.mysql, str(error).strip() or "no response"
        raise PixelrailError(
            f"Cannot open the MySQL database {mysql.database} at {mysql.host}:{mysql.port} as "
            f"{mysql.user} ({cause}). Check that the server is reachable, and the password in "
            f"{METADATA_PASSWORD_VARIABLE}."
        ) from error
