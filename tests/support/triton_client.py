"""Call a server through `tritonclient.http`, which uses gevent but does not monkey-patch."""

import numpy as np
from tritonclient import http


def open_client(url):
    return http.InferenceServerClient(url.removeprefix("http://"), network_timeout=300)


def build_input(files, is_binary=True):
    image = http.InferInput("image", [len(files)], "BYTES")
    return image.set_data_from_numpy(np.array(files, object), is_binary)
