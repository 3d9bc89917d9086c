"""An expert's DINOv2-small inference in PyTorch, which the scripts and the servers share.

It uses SDPA, `inference_mode`, draft JPEG decoding and, with `--bfloat16`, bfloat16 weights.
Running this module downloads the weights.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torchvision.transforms import functional

BATCH_SIZE = 16
MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
WEIGHTS = f"timm/{MODEL_NAME}", "model.safetensors"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--input-size", type=int, default=224)
    parser.add_argument("--bfloat16", action="store_true")
    return parser


def preprocess_image(file: BinaryIO | Path, size: int) -> torch.Tensor:
    with Image.open(file) as image:
        image.draft("RGB", (size, size))
        ImageOps.exif_transpose(image, in_place=True)
        resized = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    pixels = functional.to_tensor(resized)
    return functional.normalize(pixels, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, inplace=True)


class ImageDataset(torch.utils.data.Dataset):
    def __init__(self, directory: Path, size: int) -> None:
        self.paths, self.size = sorted(directory.glob("*/*")), size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return preprocess_image(self.paths[index], self.size)


class DinoV2:
    """The pretrained network, which outputs pooled features if `class_count` is 0."""

    def __init__(self, class_count: int, options: argparse.Namespace) -> None:
        self.dtype = torch.bfloat16 if options.bfloat16 else torch.float32
        self.model = timm.create_model(
            MODEL_NAME,
            pretrained=True,
            # A request to the Hub would add its latency to the measured time.
            pretrained_cfg_overlay={"file": hf_hub_download(*WEIGHTS, local_files_only=True)},
            num_classes=class_count,
            img_size=options.input_size,
        )
        self.model.eval().to(self.dtype)
        assert self.model.blocks[0].attn.fused_attn, "timm has disabled SDPA."

    @torch.inference_mode()
    def run_batch(self, batch: torch.Tensor) -> torch.Tensor:
        return self.model(batch.to(self.dtype)).float()

    def run_dataset(self, dataset: ImageDataset) -> Iterator[torch.Tensor]:
        worker_count = len(os.sched_getaffinity(0))
        loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=worker_count)
        return map(self.run_batch, loader)


if __name__ == "__main__":
    hf_hub_download(*WEIGHTS)
    DinoV2(0, build_parser().parse_args())
