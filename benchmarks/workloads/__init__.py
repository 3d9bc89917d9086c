"""The Pixelrail scripts that the benchmarks run as subprocesses."""

from pixelrail.runtime.hardware import configure_frameworks

configure_frameworks()  # as in the CLI, before any script here imports TensorFlow
