"""Name the extra of the `pixelrail` package that installs an optional dependency."""

EXTRA_BY_MODULE = {
    "tensorflow": "tensorflow",
    "gcsfs": "remote",
    "aiohttp": "remote",
    "requests": "remote",
    "pyarrow": "parquet",
    "av": "video",
}


def format_install_hint(extra: str) -> str:
    return f'Install the `{extra}` extra: pip install "path/to/pixelrail[{extra}]".'


def describe_missing_extra(error: BaseException | None) -> str | None:
    """Return what to install, if `error` or one of its causes is an extra's missing module."""
    if error is None:
        return None
    if isinstance(error, ModuleNotFoundError) and (extra := EXTRA_BY_MODULE.get(error.name or "")):
        return f"This needs the {error.name} package. {format_install_hint(extra)}"
    return describe_missing_extra(error.__cause__)
