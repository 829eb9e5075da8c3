"""AlexNet (Krizhevsky et al. 2012), with the local response normalization that torchvision drops.

Its convolutions are not split in two, which the paper did to fit two GPUs.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.architectures.parts import with_dense_head


def build(plan: Blueprint) -> nn.Module:
    c1, c2, c3, c4, c5 = map(plan.scaled, (96, 256, 384, 384, 256))
    kernel, stride, margin = (5, 1, 1) if plan.small else (11, 4, 0)
    features = nn.Sequential(
        nn.Conv2d(plan.channels, c1, kernel, stride, padding=2),
        nn.ReLU(inplace=True),
        ResponseNorm(),
        nn.MaxPool2d(3, 2, margin),
        nn.Conv2d(c1, c2, 5, padding=2),
        nn.ReLU(inplace=True),
        ResponseNorm(),
        nn.MaxPool2d(3, 2, margin),
        nn.Conv2d(c2, c3, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(c3, c4, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(c4, c5, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, margin),
    )
    grid = [math.ceil(side / 8) if plan.small else (side - 31) // 32 for side in plan.size]
    return with_dense_head(features, c5, [min(6, cells) for cells in grid], plan)


class ResponseNorm(nn.LocalResponseNorm):
    """With the paper's constants. As a 1x1 convolution it runs many times faster than torch's."""

    def __init__(self) -> None:
        super().__init__(size=5, alpha=5e-4, beta=0.75, k=2)

    def forward(self, input: Tensor) -> Tensor:
        channels = torch.arange(input.shape[1], device=input.device)
        near = (channels[:, None] - channels).abs() <= self.size // 2
        band = (near * (self.alpha / self.size)).to(input.dtype)[..., None, None]
        root = (F.conv2d(input * input, band) + self.k).rsqrt()
        return input * root * root.sqrt()  # the power -0.75
