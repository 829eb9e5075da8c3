"""What several architectures share."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from cnnviz.backbone.architectures.blueprint import Blueprint


def named(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def with_dense_head(
    features: nn.Module, channels: int, grid: Sequence[int], plan: Blueprint
) -> nn.Sequential:
    """AlexNet's head, which VGG took over: two wide layers with dropout."""
    hidden = plan.scaled(1024 if plan.small else 4096)
    model = named(
        features=features,
        avgpool=nn.AdaptiveAvgPool2d((grid[0], grid[1])),
        flatten=nn.Flatten(),
        classifier=nn.Sequential(
            nn.Linear(channels * grid[0] * grid[1], hidden),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(hidden, hidden),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(hidden, plan.classes),
        ),
    )
    init_convolutions(model)
    return model


def init_convolutions(model: nn.Module) -> None:
    """He et al. 2015. Under torch's default, the signal fades in a deep stack of ReLUs."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
            if module.bias is not None:
                nn.init.zeros_(module.bias)
