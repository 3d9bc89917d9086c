"""The usual OpenCV and ONNX Runtime loop: predict at 5 fps, debounce, and print the events.

It converts only the sampled frames, uses one thread per library, and writes no image or clip.
"""

import json
import math
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import onnxruntime

FPS, MIN_FRAMES, GAP_SECONDS = 5, 3, 1.5  # the defaults of `watch`


def predict_labels(session, path):
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    last_interval = None
    while capture.grab():
        time = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if (interval := math.floor((time + 0.001) * FPS)) != last_interval:
            last_interval = interval
            image = cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB)
            inputs = {"image": image, "size": np.array(image.shape[:2], np.int32)}
            yield time, session.run(["labels"], inputs)[0][0]


def find_events(predictions, label):
    start, end, count = None, None, 0
    for time, predicted in predictions:
        if predicted == label:
            start, end, count = start if count else time, time, count + 1
        elif count < MIN_FRAMES:
            count = 0
        elif time - end > GAP_SECONDS:
            yield start, end
            count = 0
    if count >= MIN_FRAMES:
        yield start, end


if __name__ == "__main__":
    model_path, labels, *paths = sys.argv[1:]
    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)
    for path in paths:
        predictions = list(predict_labels(session, path))
        for label in labels.split(","):
            for start, end in find_events(predictions, label):
                print(json.dumps({"source": path, "label": label, "start": start, "end": end}))
