"""VGG (Simonyan and Zisserman 2014), with batch norm, so that the deep ones train from scratch."""

import math

from torch import nn
from torchvision.models.vgg import cfgs, make_layers

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.architectures.parts import with_dense_head

_COLUMNS = {"vgg11": "A", "vgg13": "B", "vgg16": "D", "vgg19": "E"}  # of the paper's table 1


def build(plan: Blueprint) -> nn.Module:
    table = [x if x == "M" else plan.scaled(x) for x in cfgs[_COLUMNS[plan.architecture]]]
    features = make_layers(table, batch_norm=True)
    features[0] = nn.Conv2d(plan.channels, table[0], 3, padding=1)
    for module in features:
        if isinstance(module, nn.MaxPool2d):
            module.ceil_mode = True  # five halvings would leave nothing of 28 px
    grid = [min(7, math.ceil(side / 32)) for side in plan.size]
    return with_dense_head(features, plan.scaled(512), grid, plan)
