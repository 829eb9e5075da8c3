"""The fully connected baseline."""

import math

from torch import nn

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.architectures.parts import named


def build(plan: Blueprint) -> nn.Module:
    first, second = plan.scaled(512), plan.scaled(256)
    return named(
        flatten=nn.Flatten(),
        fc1=nn.Linear(math.prod(plan.input_shape), first),
        relu1=nn.ReLU(),
        fc2=nn.Linear(first, second),
        relu2=nn.ReLU(),
        fc3=nn.Linear(second, plan.classes),
    )
