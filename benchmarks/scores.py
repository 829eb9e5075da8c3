"""The quality of saved pictures, measured on stock models."""

import timm
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, RandomAffine
from torchvision.transforms import functional as TF

from stock import normalize, stock_model

JUDGES = ["vgg16.tv_in1k", "resnet18.a1_in1k", "inception_v3.tv_in1k"]


def read(paths):
    return torch.stack([TF.to_tensor(Image.open(path).convert("RGB")) for path in paths])


def robust_activations(model, pictures, units):
    """Each unit's mean activation over 8 warps, the same 8 for every call."""
    torch.manual_seed(0)
    warp = RandomAffine(10, (0.03, 0.03), (0.9, 1.1), interpolation=InterpolationMode.BILINEAR)
    maps = [model(warp(normalize(pictures))).mean((2, 3)) for _ in range(8)]
    return torch.stack(maps).mean(0)[range(len(units)), units]


@torch.no_grad()
def sharp_and_blurred(name, layer, units, ours, theirs):
    """The median over units of our activation as a ratio to theirs."""
    model, ratios = stock_model(name, layer), []
    for change in (lambda x: x, lambda x: TF.gaussian_blur(x, 7, 1.0)):
        mine, other = (robust_activations(model, change(x), units) for x in (ours, theirs))
        # The plain ratio wherever theirs is positive; below 0, higher must still be better.
        ratios.append(float((1 + (mine - other) / other.abs().clamp_min(1e-9)).quantile(0.5)))
    return ratios


@torch.no_grad()
def transfer(pictures, classes, judges=JUDGES):
    """The mean probability of the intended class under models that did not make the picture."""
    found = []
    for name in judges:
        judge = timm.create_model(name, pretrained=True).eval()
        config = judge.pretrained_cfg
        x = TF.resize(pictures, config["input_size"][1:])
        chances = judge(TF.normalize(x, config["mean"], config["std"])).softmax(1)
        found.append(float(chances[range(len(classes)), classes].mean()))
    return sum(found) / len(found)


@torch.no_grad()
def gain_and_distance(picture, photo, layer):
    """The layer's mean squared activation as a multiple of the photo's, and the RMS change."""
    model = stock_model("vgg16", layer)
    dreamt, plain = (model(normalize(x)).square().mean() for x in (picture, photo))
    return float(dreamt / plain), float((picture - photo).square().mean().sqrt())
