"""anomalib's PatchCore with its default settings, on ResNet-18: `fit` a model, or `predict`.

It calls the model directly, which saves the time of Lightning, validation and visualization.
"""

import argparse
import json
from pathlib import Path

import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore

BATCH_SIZE = 8

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["fit", "predict"])
    parser.add_argument("memory", type=Path)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    patchcore = Patchcore(backbone="resnet18.a1_in1k")
    model, transform = patchcore.model, patchcore.pre_processor.transform
    if options.command == "predict":
        model.memory_bank = torch.load(options.memory)
    model.train(options.command == "fit").feature_extractor.eval()
    paths = sorted(path for path in options.data.rglob("*") if path.is_file())
    with torch.no_grad():
        for start in range(0, len(paths), BATCH_SIZE):
            batch = paths[start : start + BATCH_SIZE]
            result = model(torch.stack([transform(read_image(p, as_tensor=True)) for p in batch]))
            if options.command == "predict":
                for path, score in zip(batch, result.pred_score.tolist(), strict=True):
                    print(json.dumps({"path": str(path), "score": score}))
        if options.command == "fit":
            patchcore.fit()
            torch.save(model.memory_bank, options.memory)
