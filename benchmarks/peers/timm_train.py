"""Extract features once and train a linear head, with no validation, gate or export."""

from pathlib import Path

import torch

from benchmarks.peers.timm_model import DinoV2, ImageDataset, build_parser

if __name__ == "__main__":
    parser = build_parser()
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()

    dataset = ImageDataset(options.data, options.input_size)
    classes = sorted({path.parent.name for path in dataset.paths})
    labels = torch.tensor([classes.index(path.parent.name) for path in dataset.paths])
    features = torch.cat(list(DinoV2(0, options).run_dataset(dataset)))

    torch.manual_seed(0)
    boundaries = [int(fraction * len(dataset)) for fraction in (0.7, 0.85)]
    train, held_out, test = torch.randperm(len(dataset)).tensor_split(boundaries)
    head = torch.nn.Linear(features.shape[1], len(classes))
    optimizer = torch.optim.AdamW(head.parameters(), 1e-3)

    def compute_accuracy(indices: torch.Tensor) -> float:
        return (head(features[indices]).argmax(1) == labels[indices]).float().mean().item()

    for epoch in range(options.epochs):
        for indices in train[torch.randperm(len(train))].split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(head(features[indices]), labels[indices]).backward()
            optimizer.step()
        print(f"epoch {epoch + 1}: eval accuracy {compute_accuracy(held_out):.3f}")
    print(f"test accuracy {compute_accuracy(test):.3f}")
    torch.save(head.state_dict(), options.out / "head.pt")
