"""The loop of PyTorch's tutorials on our LeNet, until 99% of MNIST's test digits are right.

Usage: textbook_loop.py MNIST_FOLDER SEED. Prints the seconds spent on testing before the last
epoch, which the race does not count.
"""

import sys
import time
from itertools import count
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.architectures.table import build
from cnnviz.training.arrays import idx_folder


class Digits(torch.utils.data.Dataset):
    """Hands out PIL images, as torchvision's MNIST does."""

    def __init__(self, pictures, labels):
        self.pictures, self.labels = pictures[:, 0].numpy(), labels.tolist()
        self.transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize(0.13, 0.31)]
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pictures[index])), self.labels[index]


def main(folder, seed):
    torch.manual_seed(int(seed))
    parts = idx_folder(Path(folder)).parts
    train = DataLoader(Digits(*parts["train"]), 64, shuffle=True)
    test = DataLoader(Digits(*parts["test"]), 1000)
    model = build(Blueprint(architecture="lenet", input_shape=(1, 28, 28), classes=10))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    testing = 0
    for _ in count():
        for x, y in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        start = time.perf_counter()
        with torch.no_grad():
            if sum(int((model(x).argmax(1) == y).sum()) for x, y in test) >= 9900:
                return print(testing)
        testing += time.perf_counter() - start


if __name__ == "__main__":
    main(*sys.argv[1:])
