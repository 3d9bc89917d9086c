"""Inference with pushed models: batch prediction, the gateway and drift detection."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pixelrail.serving.model import Model
    from pixelrail.serving.notebook import to_dataframe

__all__ = ["Model", "to_dataframe"]

_MODULE_BY_NAME = {"Model": "model", "to_dataframe": "notebook"}


def __getattr__(name: str) -> Any:
    """Import each name lazily, so that importing one submodule does not import the others."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
