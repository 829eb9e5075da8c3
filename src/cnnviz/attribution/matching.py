"""Losses that compare a picture's features with those of other pictures. Subtract them."""

from torch import Tensor

from cnnviz.attribution.gram import gram
from cnnviz.attribution.objectives import Objective, mean_each


def gram_loss(layer: str, target: Tensor) -> Objective:
    """`|G - S|^2 / |S|^2`, where G is the layer's Gram matrix and S is `target`."""
    return Objective(lambda view: _relative_error(gram(view.raw(layer)), target), "gram_loss")


def content_loss(layer: str, target: Tensor) -> Objective:
    """`|F - C|^2 / |C|^2`, where F is the layer's output and C is `target`."""
    return Objective(lambda view: _relative_error(view[layer], target), "content_loss")


def _relative_error(values: Tensor, target: Tensor) -> Tensor:
    return mean_each((values - target).square()) / target.square().mean().clamp_min(1e-30)
