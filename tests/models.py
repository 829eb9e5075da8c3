"""Small models whose right answers are known. The CLI loads them as `models.py:Name`."""

import torch
from torch import nn
from torch.nn import functional as F


class Small(nn.Module):
    input_shape = (3, 32, 32)

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.Conv2d(8, 12, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        )
        self.hidden = nn.Linear(12 * 8 * 8, 16)
        self.dropout = nn.Dropout()
        self.head = nn.Linear(16, 4)
        norm = self.features[1]
        for tensor in (norm.running_mean, norm.bias.data):
            tensor.uniform_(-0.2, 0.2)
        for tensor in (norm.running_var, norm.weight.data):
            tensor.uniform_(0.5, 1.5)

    def forward(self, x):
        x = self.features(x)
        return self.head(self.dropout(F.relu(self.hidden(x.view(x.size(0), -1)))))


class Chatty(Small):
    def forward(self, x):
        print("a stray debugging line")
        return super().forward(x)


class Edges(nn.Module):
    """Unit 0 finds vertical edges, unit 1 horizontal ones, and unit 2 can never fire."""

    input_shape = (1, 32, 32)

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 3, 3)
        self.relu = nn.ReLU()
        sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
        self.conv.weight.data = torch.stack([sobel, sobel.T, sobel])[:, None].clone()
        self.conv.bias.data = torch.tensor([0.0, 0.0, -100.0])

    def forward(self, x):
        return self.relu(self.conv(x)).mean((2, 3))


class Linear(nn.Module):
    input_shape = (3, 12, 12)

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3 * 12 * 12, 3)
        nn.init.normal_(self.fc.weight)

    def forward(self, x):
        return self.fc(x.flatten(1))


class Wrapped(nn.Module):
    """`Small`, with its logits passed through `finish`."""

    input_shape = Small.input_shape

    def __init__(self, finish):
        super().__init__()
        self.body, self.finish = Small(), finish

    def forward(self, x):
        return self.finish(self.body(x))


class Awkward(nn.Module):
    """Every convolution here tempts a rewrite that would change the result."""

    input_shape = (3, 16, 16)

    def __init__(self):
        super().__init__()
        self.forked = nn.Conv2d(3, 8, 3, padding=1)
        self.shared = nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2)
        self.even = nn.Conv2d(8, 8, 2, padding="same", bias=False)
        self.reflected = nn.Conv2d(8, 8, 3, stride=2, padding=1, padding_mode="reflect")
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 8, 1, padding=1))
        self.norms = nn.ModuleList(nn.BatchNorm2d(8) for _ in range(4))
        self.relu = nn.ReLU(inplace=True)
        for norm in self.norms:
            norm.running_mean.uniform_(-1, 1)
            norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.forked(x)
        x = self.relu(self.norms[0](x) + x)
        x = self.relu(self.norms[1](self.shared(x))) + self.norms[2](self.shared(x))
        x = self.norms[3](self.normed(self.reflected(self.even(x))))
        return x.view(len(x), -1)


class Branching(nn.Module):
    input_shape = (3, 16, 16)

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.norm.running_mean.fill_(3)

    def forward(self, x):
        y = self.conv(x)
        return (y if x.mean() > 0.8 else self.norm(y)).mean((2, 3))


class Planted(nn.Module):
    """Unit 0 finds a 5x5 X, unit 1 is dead, and unit 3 is unit 2 again."""

    input_shape = (1, 24, 24)
    X = (torch.eye(5) + torch.eye(5).flip(0)).clamp_max(1)

    def __init__(self):
        super().__init__()
        stream = torch.Generator().manual_seed(0)
        self.conv1, self.conv2, self.fc = nn.Conv2d(1, 5, 5), nn.Conv2d(5, 2, 3), nn.Linear(2, 2)
        for weight in self.parameters():
            weight.data = 0.1 * torch.randn(weight.shape, generator=stream)
        first = self.conv1.weight.data
        first[0], first[3] = 2 * self.X - 1, 3 * first[2]
        self.conv1.bias.data = torch.tensor([-5.0, -100, 0.1, 0.3, 0.1])
        self.conv2.weight.data[0] *= 0.05
        self.conv2.weight.data[0, 0, 1, 1] = 1  # so it is fed by the X

    def forward(self, x):
        return self.fc(F.relu(self.conv2(F.relu(self.conv1(x)))).amax((2, 3)))


class Spotter(nn.Module):
    """Class 0 is red anywhere, and class 1 is blue."""

    input_shape = (3, 32, 32)

    def __init__(self):
        super().__init__()
        self.conv, self.relu = nn.Conv2d(3, 2, 1, bias=False), nn.ReLU()
        self.conv.weight.data = torch.tensor([[1.0, -1, 0], [0, -1, 1]])[..., None, None]

    def forward(self, x):
        return 100 * self.relu(self.conv(x)).square().mean((2, 3))


class Researcher(nn.Module):
    """Five channels, a fixed size, reuse, a branch, odd convolutions, and a dict with a softmax."""

    input_shape = (5, 20, 28)

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(5, 8, 3, stride=2, padding=1)
        self.shared = nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4)
        self.position = nn.Parameter(torch.randn(1, 8, 10, 14) / 10)
        self.head = nn.Linear(8 * 10 * 14, 3)

    def forward(self, x):
        x = F.relu(self.stem(x) + self.position, inplace=True)
        x = self.shared(F.relu(self.shared(x)))
        if x.mean() > 1e3:
            x = x / 2
        return {"features": x, "out": self.head(x.view(len(x), -1)).softmax(1)}
