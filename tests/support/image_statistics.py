"""TFDV statistics of image descriptions, computed in memory."""

import pandas as pd
import tensorflow_data_validation as tfdv

DEFAULT_COLUMNS = {
    "height": [48, 48, 60, 60],
    "width": [64, 64, 90, 90],
    "megapixels": [0.003, 0.003, 0.005, 0.005],
    "aspect": [1.3, 1.3, 1.5, 1.5],
    "brightness": [0.4, 0.5, 0.5, 0.6],
    "sharpness": [0.5, 0.6, 0.7, 0.8],
    "format": ["JPEG"] * 4,
    "label": ["cat", "cat", "dog", "dog"],
}


def make_statistics(**changes):
    columns = {name: values for name, values in (DEFAULT_COLUMNS | changes).items() if values}
    return tfdv.generate_statistics_from_dataframe(pd.DataFrame(columns))
