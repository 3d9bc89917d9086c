"""Predict on a directory with the Python API, or display the results in IPython: OUT IMAGES"""

import builtins
import sys
from pathlib import Path

from pixelrail.serving import Model

if __name__ == "__main__":
    model, images = Model(sys.argv[1]), sorted(Path(sys.argv[2]).iterdir())
    if hasattr(builtins, "__IPYTHON__"):
        predictions = model.predict(images)
        print(predictions._repr_html_(), predictions.to_dataframe())
    else:
        sys.exit(any(result.error for result in model.stream(images)))
