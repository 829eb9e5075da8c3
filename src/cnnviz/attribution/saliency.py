"""Which parts of one picture a unit's value rests on. All methods use true gradients."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor

from cnnviz.attribution.objectives import mean_over_positions
from cnnviz.backbone.layers import Layer
from cnnviz.backbone.network import Network
from cnnviz.backbone.runner import Runner

_SAMPLES = 32
_NOISE = 0.15  # of SmoothGrad, as a share of the pixels' range
_GAP, _MOST_SAMPLES = 0.01, 256  # when integrated gradients stop refining
_WINDOWS = 7  # occluding windows across the picture


@dataclass(frozen=True)
class Heatmap:
    values: Tensor  # (H, W), at the model's input size
    figures: dict[str, float] = field(default_factory=dict)


class Probe:
    """One layer's units, on any number of variants of one picture."""

    def __init__(self, net: Network, layer: Layer, batch: int) -> None:
        self._layer, self._batch, self.background = layer, batch, net.background
        # Kernels are prepared for one size. A batch's gradients get summed, and may be rounded.
        self._runner_for = cache(lambda size: Runner(net, [layer], "float32", None, size > 1))

    def values(self, pictures: Iterable[Tensor]) -> Tensor:
        """(pictures, units): each unit's mean over its feature map."""
        with torch.no_grad():
            return torch.cat([self._run(x) for x in self._batches(pictures)])

    def gradients(self, pictures: Iterable[Tensor], unit: int) -> Iterator[Tensor]:
        for x in self._batches(pictures):
            score = self._run(x.requires_grad_())[:, unit].sum()
            yield from torch.autograd.grad(score, x, materialize_grads=True)[0]

    def _run(self, pictures: Tensor) -> Tensor:
        return mean_over_positions(self._runner_for(len(pictures))(pictures)[self._layer.name])

    def _batches(self, pictures: Iterable[Tensor]) -> Iterator[Tensor]:
        waiting = iter(pictures)
        while batch := list(islice(waiting, self._batch)):
            yield from [torch.cat(batch)] if len(batch) == self._batch else map(torch.clone, batch)


def gradcam(maps: Tensor, gradients: Tensor) -> Tensor:
    """Selvaraju et al. 2017: the feature maps, each weighted by its mean gradient."""
    return (maps * gradients.mean((2, 3), keepdim=True)).sum(1).relu()


def layercam(maps: Tensor, gradients: Tensor) -> Tensor:
    """Jiang et al. 2021: each activation, weighted by its own gradient where that is positive."""
    return (maps * gradients.relu()).sum(1).relu()


def gradient(probe: Probe, picture: Tensor, unit: int, steps: int | None, seed: int) -> Heatmap:
    """Simonyan et al. 2013: each pixel's largest absolute gradient."""
    return Heatmap(next(probe.gradients([picture], unit)).abs().amax(0))


def smoothgrad(probe: Probe, picture: Tensor, unit: int, steps: int | None, seed: int) -> Heatmap:
    """Smilkov et al. 2017: the same, of the mean gradient over noisy copies."""
    stream, count = torch.Generator().manual_seed(seed), steps or _SAMPLES
    noises = (torch.randn(picture.shape, generator=stream).to(picture.device) for _ in range(count))
    total = _sum(probe.gradients((picture + _NOISE * noise for noise in noises), unit))
    return Heatmap((total / count).abs().amax(0))


def integrated(probe: Probe, picture: Tensor, unit: int, steps: int | None, seed: int) -> Heatmap:
    """Sundararajan et al. 2017: the gradient summed along the line from the background.

    The map should add up to the unit's change. Without `steps`, they double until it does.
    """
    path = picture - probe.background
    first, last = probe.values([picture - path, picture])[:, unit].tolist()
    count = steps or _SAMPLES
    while True:
        nodes, weights = (x.tolist() for x in np.polynomial.legendre.leggauss(count))
        points = (probe.background + path * (node + 1) / 2 for node in nodes)
        terms = zip(probe.gradients(points, unit), weights, strict=True)
        values = (_sum(slope * weight / 2 for slope, weight in terms) * path[0]).sum(0)
        total = float(values.sum())
        if steps or count >= _MOST_SAMPLES or abs(total - last + first) <= _GAP * abs(last - first):
            return Heatmap(values, {"sum": total, "change": last - first, "steps": count})
        count *= 2


def occlusion(probe: Probe, picture: Tensor, unit: int, steps: int | None, seed: int) -> Heatmap:
    """Zeiler and Fergus 2014: the mean drop when a window over the pixel shows the background."""
    windows = list(product(*map(_windows, picture.shape[2:])))

    def covered(rows: slice, columns: slice) -> Tensor:
        copy = picture.clone()
        copy[..., rows, columns] = probe.background
        return copy

    drops = probe.values([picture]) - probe.values(covered(*window) for window in windows)
    total, count = picture.new_zeros(2, *picture.shape[2:])
    for window, drop in zip(windows, drops[:, unit], strict=True):
        total[window] += drop
        count[window] += 1
    return Heatmap(total / count)


def _windows(side: int) -> list[slice]:
    stride = math.ceil(side / _WINDOWS / 2)
    return [slice(start, start + 2 * stride) for start in range(0, max(1, side - stride), stride)]


def _sum(tensors: Iterable[Tensor]) -> Tensor:
    return sum(tensors, torch.zeros(()))


FROM_LAYER: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "gradcam": gradcam,
    "layercam": layercam,
}
FROM_PIXELS: dict[str, Callable[[Probe, Tensor, int, int | None, int], Heatmap]] = {
    "gradient": gradient,
    "smoothgrad": smoothgrad,
    "integrated": integrated,
    "occlusion": occlusion,
}
SIGNED = ("integrated", "occlusion")
