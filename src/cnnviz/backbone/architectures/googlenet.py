"""GoogLeNet (Szegedy et al. 2014), from torchvision's blocks, which add batch norm."""

from torch import Tensor, nn
from torchvision.models.googlenet import BasicConv2d, Inception

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.architectures.parts import init_convolutions, named

# The paper's table 1: 1x1, before 3x3, 3x3, before 5x5, 5x5, and after the pooling.
_TABLE = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
_POOL_BEFORE = {"3a": "maxpool2", "4a": "maxpool3", "5a": "maxpool4"}
_SIDE_HEAD_AFTER = ("inception4a", "inception4d")


class GoogLeNet(nn.Module):
    """In training mode it returns the logits of its two side heads too."""

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        first, channels = plan.scaled(64), plan.scaled(192)
        kernel, stride = (3, 1) if plan.small else (7, 2)
        self.conv1 = BasicConv2d(
            plan.channels, first, kernel_size=kernel, stride=stride, padding=kernel // 2
        )
        self.maxpool1 = nn.MaxPool2d(3, 2, 1)
        self.conv2 = BasicConv2d(first, first, kernel_size=1)
        self.conv3 = BasicConv2d(first, channels, kernel_size=3, padding=1)
        side_heads = {}
        for name, row in _TABLE.items():
            if name in _POOL_BEFORE and not (plan.small and name == "3a"):
                self.add_module(_POOL_BEFORE[name], nn.MaxPool2d(3, 2, 1))
            one, _, three, before_five, five, pooled = widths = [plan.scaled(n) for n in row]
            block = Inception(channels, *widths)
            # torchvision's "5x5" branch is 3x3.
            block.branch3[1] = BasicConv2d(before_five, five, kernel_size=5, padding=2)
            self.add_module(f"inception{name}", block)
            channels = one + three + five + pooled
            if f"inception{name}" in _SIDE_HEAD_AFTER:
                side_heads[f"inception{name}"] = _side_head(channels, plan)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.flatten = nn.Flatten()
        self.dropout = nn.Dropout(0.4)
        self.fc = nn.Linear(channels, plan.classes)
        self.aux = nn.ModuleDict(side_heads)
        init_convolutions(self)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        sides = []
        for name, module in self.named_children():
            if module is not self.aux:
                x = module(x)
            if self.training and name in self.aux:
                sides.append(self.aux[name](x))
        return (x, *sides) if sides else x


def _side_head(channels: int, plan: Blueprint) -> nn.Module:
    reduced, hidden = plan.scaled(128), plan.scaled(1024)
    return named(
        pool=nn.AdaptiveAvgPool2d(4),
        conv=BasicConv2d(channels, reduced, kernel_size=1),
        flatten=nn.Flatten(),
        fc1=nn.Linear(reduced * 16, hidden),
        relu=nn.ReLU(inplace=True),
        dropout=nn.Dropout(0.7),
        fc2=nn.Linear(hidden, plan.classes),
    )


build = GoogLeNet
