"""ResNet (He et al. 2015), from torchvision's blocks and with its module names."""

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock, Bottleneck

from cnnviz.backbone.architectures.blueprint import Blueprint
from cnnviz.backbone.architectures.parts import init_convolutions, named

# The block, the first stage's width, and the number of blocks in each stage.
_TABLE = {
    "resnet20": (BasicBlock, 16, (3, 3, 3)),
    "resnet18": (BasicBlock, 64, (2, 2, 2, 2)),
    "resnet34": (BasicBlock, 64, (3, 4, 6, 3)),
    "resnet50": (Bottleneck, 64, (3, 4, 6, 3)),
    "resnet101": (Bottleneck, 64, (3, 4, 23, 3)),
    "resnet152": (Bottleneck, 64, (3, 8, 36, 3)),
}


def build(plan: Blueprint) -> nn.Module:
    block, base, depths = _TABLE[plan.architecture]
    last_norm = "bn3" if block is Bottleneck else "bn2"
    channels = plan.scaled(base)
    kernel, stride = (3, 1) if plan.small else (7, 2)
    model = named(
        conv1=nn.Conv2d(plan.channels, channels, kernel, stride, kernel // 2, bias=False),
        bn1=nn.BatchNorm2d(channels),
        relu=nn.ReLU(inplace=True),
    )
    if not plan.small:
        model.maxpool = nn.MaxPool2d(3, 2, 1)
    for index, depth in enumerate(depths):
        planes, stride = plan.scaled(base * 2**index), 2 if index else 1
        outputs, shortcut = planes * block.expansion, None
        if stride > 1 or outputs != channels:
            shortcut = nn.Sequential(
                Projection(channels, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )
        stage = nn.Sequential(block(channels, planes, stride, shortcut))
        stage.extend(block(outputs, planes) for _ in range(depth - 1))
        for member in stage:  # each starts near the identity, which deep stacks need
            nn.init.constant_(member.get_parameter(f"{last_norm}.weight"), 0.1)
        model.add_module(f"layer{index + 1}", stage)
        channels = outputs
    model.avgpool = nn.AdaptiveAvgPool2d(1)
    model.flatten = nn.Flatten()
    model.fc = nn.Linear(channels, plan.classes)
    init_convolutions(model)
    return model


class Projection(nn.Conv2d):
    """oneDNN crashes on the weight gradient of a strided 1x1 convolution of few channels."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.in_channels < 16:
            return F.conv2d(input[:, :, :: self.stride[0], :: self.stride[1]], self.weight)
        return super().forward(input)
