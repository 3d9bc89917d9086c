"""Print DETR's detections for each image in a directory, at its default input size."""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, DetrForObjectDetection

MODEL = "facebook/detr-resnet-50"

if __name__ == "__main__":
    processor = AutoImageProcessor.from_pretrained(MODEL)
    model = DetrForObjectDetection.from_pretrained(MODEL).eval()
    model.to(memory_format=torch.channels_last)
    for path in sorted(Path(sys.argv[1]).iterdir()):
        image = Image.open(path).convert("RGB")
        with torch.inference_mode():
            outputs = model(**processor(images=image, return_tensors="pt"))
        (result,) = processor.post_process_object_detection(outputs, 0.5, [image.size[::-1]])
        print(json.dumps({key: value.tolist() for key, value in result.items()}))
