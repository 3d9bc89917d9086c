"""Pixelrail. setup.py maps this directory to `pixelrail`, and its siblings to the subpackages."""

from typing import TYPE_CHECKING

__version__: str

if not TYPE_CHECKING:  # a type checker accepts any attribute of a module that has __getattr__

    def __getattr__(name: str) -> str:
        """Read `__version__` on first use, because importing `importlib.metadata` is slow."""
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import metadata

        return metadata.version(__name__)
