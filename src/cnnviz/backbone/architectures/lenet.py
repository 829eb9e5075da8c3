"""LeNet (LeCun et al. 1998). conv1, conv2, conv3 and fc1 are the paper's C1, C3, C5 and F6."""

import torch
from torch import Tensor, nn

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.architectures.parts import named

_SIDE = 32  # smaller pictures are padded to this, and larger ones pooled further before C5


def build(plan: Blueprint) -> nn.Module:
    return _of_1998(plan) if plan.architecture == "lenet5" else _modern(plan)


def _modern(plan: Blueprint) -> nn.Module:
    c1, c3, c5, f6 = map(plan.scaled, (16, 32, 120, 84))
    return named(
        conv1=nn.Conv2d(plan.channels, c1, 5, padding=_padding(plan)),
        relu1=nn.ReLU(inplace=True),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(c1, c3, 5),
        relu2=nn.ReLU(inplace=True),
        pool2=nn.AdaptiveMaxPool2d(5) if max(plan.size) > _SIDE else nn.MaxPool2d(2),
        conv3=nn.Conv2d(c3, c5, 5),
        relu3=nn.ReLU(inplace=True),
        flatten=nn.Flatten(),
        fc1=nn.Linear(c5, f6),
        relu4=nn.ReLU(inplace=True),
        fc2=nn.Linear(f6, plan.classes),
    )


def _of_1998(plan: Blueprint) -> nn.Module:
    """Unlike the paper's, C3 sees all maps of S2, and the pooling has no weights of its own."""
    c1, c3, c5, f6 = map(plan.scaled, (6, 16, 120, 84))
    return named(
        conv1=nn.Conv2d(plan.channels, c1, 5, padding=_padding(plan)),
        tanh1=ScaledTanh(),
        pool1=nn.AvgPool2d(2),
        conv2=nn.Conv2d(c1, c3, 5),
        tanh2=ScaledTanh(),
        pool2=nn.AdaptiveAvgPool2d(5) if max(plan.size) > _SIDE else nn.AvgPool2d(2),
        conv3=nn.Conv2d(c3, c5, 5),
        tanh3=ScaledTanh(),
        flatten=nn.Flatten(),
        fc1=nn.Linear(c5, f6),
        tanh4=ScaledTanh(),
        rbf=RadialBasis(f6, plan.classes),
    )


def _padding(plan: Blueprint) -> tuple[int, int]:
    rows, columns = (max(0, _SIDE + 1 - side) // 2 for side in plan.size)
    return rows, columns


class ScaledTanh(nn.Tanh):
    """The paper's squashing function, which maps 1 to 1."""

    def forward(self, input: Tensor) -> Tensor:
        return 1.7159 * torch.tanh(input * (2 / 3))


class RadialBasis(nn.Linear):
    """Each logit is minus the squared distance from the class's code, in units of its length.

    The codes start as random signs and are learned; the paper fixed them as drawn characters.
    """

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes, bias=False)
        self.weight.detach().sign_()

    def forward(self, input: Tensor) -> Tensor:
        lengths = input.square().sum(1, keepdim=True) + self.weight.square().sum(1)
        return (2 * super().forward(input) - lengths) / self.in_features**0.5
