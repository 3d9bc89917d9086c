"""The DINOv2-small predictor that the LitServe and BentoML servers share."""

import argparse
from pathlib import Path
from typing import BinaryIO

import torch
from timm_model import DinoV2, build_parser, preprocess_image

MAX_BATCH_SIZE = 16  # half of the clients, so that two workers both stay busy


def parse_options() -> argparse.Namespace:
    parser = build_parser()
    for name in ("--port", "--workers", "--threads"):
        parser.add_argument(name, type=int, required=True)
    return parser.parse_args()


class TimmPredictor:
    def __init__(self, options: argparse.Namespace) -> None:
        torch.set_num_threads(options.threads)
        self.model, self.input_size = DinoV2(6, options), options.input_size

    def preprocess_image(self, file: BinaryIO | Path) -> torch.Tensor:
        return preprocess_image(file, self.input_size)

    def predict_batch(self, images: list[torch.Tensor]) -> list[dict]:
        scores, labels = self.model.run_batch(torch.stack(images)).softmax(1).topk(5)
        pairs = zip(labels.tolist(), scores.tolist(), strict=True)
        return [{"labels": labels, "scores": scores} for labels, scores in pairs]
