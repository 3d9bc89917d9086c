"""The public API that builds and runs the DAG. Each name is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pixelrail.pipeline.dag import build_pipeline
    from pixelrail.pipeline.runners.interactive import InteractiveContext
    from pixelrail.pipeline.runners.local import run
    from pixelrail.schema.config.loader import load_config

__all__ = ["InteractiveContext", "build_pipeline", "load_config", "run"]

_MODULE_BY_NAME = {
    "InteractiveContext": "pipeline.runners.interactive",
    "build_pipeline": "pipeline.dag",
    "load_config": "schema.config.loader",
    "run": "pipeline.runners.local",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "load_config":
        from pixelrail.pipeline.setup.environment import require_tfx
        from pixelrail.runtime.hardware import configure_frameworks

        require_tfx()
        configure_frameworks()
    return getattr(importlib.import_module(f"pixelrail.{_MODULE_BY_NAME[name]}"), name)
