"""Serve DINOv2-small with BentoML and adaptive batching."""

import argparse
import json
import os
import sys
from pathlib import Path

import bentoml
from timm_predictor import MAX_BATCH_SIZE, TimmPredictor, parse_options

# BentoML imports this file in each worker, so the options are passed in the environment.
OPTIONS_VARIABLE = "PEER_OPTIONS"

if __name__ == "__main__":
    os.environ[OPTIONS_VARIABLE] = json.dumps(vars(options := parse_options()))
    script = Path(__file__)
    serve = ["serve", f"{script.stem}:BentoClassifier", "--working-dir", str(script.parent)]
    serve += ["--host", "127.0.0.1", "--port", str(options.port)]
    os.execv(sys.executable, [sys.executable, "-m", "bentoml", *serve])

options = argparse.Namespace(**json.loads(os.environ[OPTIONS_VARIABLE]))


@bentoml.service(workers=options.workers, traffic={"timeout": 300})
class BentoClassifier:
    def __init__(self) -> None:
        self.predictor = TimmPredictor(options)

    @bentoml.api(batchable=True, max_batch_size=MAX_BATCH_SIZE, max_latency_ms=120_000)
    def predict(self, image: list[Path]) -> list[dict]:
        return self.predictor.predict_batch(list(map(self.predictor.preprocess_image, image)))
