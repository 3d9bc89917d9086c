"""Time a float32 AdamW step on ResNet-50's last six blocks and head, with frozen batch norm."""

import timm
import torch

from benchmarks.step_timer import time_step

BATCH_SIZE = 16

if __name__ == "__main__":
    model = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=6)
    model.eval().requires_grad_(False)
    trainable = torch.nn.ModuleList([*model.layer3[3:], *model.layer4, model.fc]).requires_grad_()
    optimizer = torch.optim.AdamW(trainable.parameters(), 1e-5)
    images, labels = torch.randn(BATCH_SIZE, 3, 224, 224), torch.randint(6, [BATCH_SIZE])

    def train_step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    time_step(train_step, BATCH_SIZE)
