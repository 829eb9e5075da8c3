"""How much the ten class pictures of an MNIST model look like digits, under each prior.

Usage: digits.py MNIST_FOLDER [MODEL]
"""

import sys
from pathlib import Path

import torch
from torch.nn import functional as F

import cnnviz
from cnnviz.training.arrays import idx_folder

SEEDS = range(5)


class Judge:
    def __init__(self, folder):
        pictures, self.labels = idx_folder(Path(folder)).parts["train"]
        pictures = pictures.flatten(1) / 255
        self.means = torch.stack([pictures[self.labels == digit].mean(0) for digit in range(10)])
        self.directions = F.normalize(pictures)

    def __call__(self, result):
        pictures = result.tensor.flatten(1)
        ours, real = (x - x.mean(0) for x in (pictures, self.means))
        ours, real = (x - x.mean(1, keepdim=True) for x in (ours, real))
        nearest = self.labels[(pictures @ self.directions.T).argmax(1)]
        return {
            "correlation": float(F.cosine_similarity(ours, real).mean()),
            "nearest right": int((nearest == torch.arange(10)).sum()),
            "ink": float(pictures.mean()),
            "lowest confidence": min(figures["confidence"] for figures in result.figures),
        }


def main(folder, model="lenet"):
    judge, net = Judge(folder), cnnviz.load(model)
    for prior in ("none", "l1", "natural"):
        runs = [judge(cnnviz.visualize(net, kind="class", prior=prior, seed=s)) for s in SEEDS]
        for name, first in runs[0].items():
            values = [run[name] for run in runs]
            print(f"{prior}, {name}: {first:.3g} ({min(values):.3g} to {max(values):.3g})")


if __name__ == "__main__":
    main(*sys.argv[1:])
