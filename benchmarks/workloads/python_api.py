"""Run the pipeline with the Python API, or node by node in IPython: DATA OUT [KEY=VALUE]..."""

import builtins
import sys

from pixelrail import pipeline

if __name__ == "__main__":
    data_path, output_path, *settings = sys.argv[1:]
    config = pipeline.load_config(data_path, settings)
    if hasattr(builtins, "__IPYTHON__"):
        context = pipeline.InteractiveContext(config, output_path)
        for component in context.components.values():
            context.run(component)
        result = context.record
    else:
        result = pipeline.run(config, output_path)
    sys.exit(0 if result.metrics else 1)  # a refused model has run every node too
