"""Print the top five of six classes for each image in a directory, as JSON Lines."""

import json
from pathlib import Path

from benchmarks.peers.timm_model import DinoV2, ImageDataset, build_parser

if __name__ == "__main__":
    parser = build_parser()
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    dataset = ImageDataset(options.data, options.input_size)
    batches = DinoV2(6, options).run_dataset(dataset)
    predictions = (row for batch in batches for row in batch.softmax(1))
    for path, probabilities in zip(dataset.paths, predictions, strict=True):
        scores, labels = probabilities.topk(5)
        print(json.dumps({"path": str(path), "labels": labels.tolist(), "scores": scores.tolist()}))
