"""Trains the demo's classifier on Fashion-MNIST and writes it, with its samples, to demo/."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from harness import ort
from harness.arrays import Array
from harness.paths import REPO, require

EPOCHS, BATCH = 2, 128
CALIB_IMAGES, EVAL_IMAGES = 128, 400


def read_split(split: str) -> tuple[Array, Array]:
    """Return the images, scaled to [0, 1], and the labels of "train" or "t10k"."""
    folder = require(Path("/usr/share/datasets/fashion-mnist"), "install Debian's dataset-fashion-mnist")

    def read(name: str, header: int) -> Array:
        return np.frombuffer(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8, -1, header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return images, read("labels-idx1", 8).astype(np.int64)


def conv_bn(inputs: int, outputs: int) -> Any:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs))


class Classifier(nn.Module):  # type: ignore[misc]
    """Five convolutions, two of them in a residual block."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.widen, self.head = conv_bn(1, 16), conv_bn(16, 32), conv_bn(32, 96)
        self.block1, self.block2 = conv_bn(32, 32), conv_bn(32, 32)
        self.pool = nn.MaxPool2d(2)
        self.average = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(96, 10)

    def forward(self, x: Any) -> Any:
        x = self.pool(self.stem(x).relu())
        x = self.pool(self.widen(x).relu())
        x = (x + self.block2(self.block1(x).relu())).relu()
        return self.fc(self.average(self.head(x).relu()).flatten(1))


def train(images: Any, labels: Any) -> Any:
    model = Classifier().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def export(model: Any, path: Path) -> None:
    torch.onnx.export(
        model,
        torch.zeros(1, 1, 28, 28),
        str(path),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=13,
        dynamo=False,
        do_constant_folding=False,  # leaves BatchNormalization for `qtool prepare` to fold
    )
    drop_unit_dilations(path)


def drop_unit_dilations(path: Path) -> None:
    """onnx-go, the tests' second reader, refuses a MaxPool that states this default."""
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "MaxPool":
            node.attribute.remove(next(a for a in node.attribute if a.name == "dilations"))
    onnx.save(model, path)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    demo = REPO / "demo"
    images, labels = read_split("train")
    export(train(torch.from_numpy(images), torch.from_numpy(labels)), demo / "fashion.onnx")
    np.savez_compressed(demo / "calib.npz", image=images[:CALIB_IMAGES])

    images, labels = read_split("t10k")
    np.savez_compressed(demo / "eval.npz", image=images[:EVAL_IMAGES])
    np.save(demo / "labels.npy", labels[:EVAL_IMAGES])
    results = ort.run(demo / "fashion.onnx", ({"image": batch} for batch in np.split(images, 100)))
    predicted = np.concatenate([result["logits"].argmax(1) for result in results])
    print(f"accuracy on the {len(labels)} test images: {np.mean(predicted == labels):.2%}")


if __name__ == "__main__":
    main()
