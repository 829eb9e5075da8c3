"""Checks on a heatmap: does it point at what the model uses, and does it depend on the model?"""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cnnviz.attribution.saliency import Probe
from cnnviz.backbone.network import Network
from cnnviz.imaging.pixels import resize

_STAGES = 8
_RANDOM_MAPS, _RANDOM_CELLS = 3, 7

Reading = Callable[[Tensor], Tensor]  # from (pictures, units) to the figure that is followed


def deletion_and_insertion(
    probe: Probe, picture: Tensor, heatmap: Tensor, read: Reading
) -> dict[str, float]:
    """Petsiuk et al. 2018: the mean reading as the hottest pixels go, or come, first."""
    ranks = heatmap.flatten().argsort(descending=True, stable=True).argsort().view_as(heatmap)
    hottest = [ranks < heatmap.numel() * (stage + 0.5) / _STAGES for stage in range(_STAGES)]
    masks = [~mask for mask in hottest] + hottest
    readings = read(probe.values(picture.where(mask, probe.background) for mask in masks))
    deletion, insertion = readings.view(2, -1).mean(1).tolist()
    return {"deletion": deletion, "insertion": insertion}


def by_chance(probe: Probe, picture: Tensor, read: Reading, seed: int) -> dict[str, float]:
    """The same for random maps. They are smooth, since scattered pixels upset any network."""
    stream = torch.Generator().manual_seed(seed)
    cells = torch.rand(_RANDOM_MAPS, _RANDOM_CELLS, _RANDOM_CELLS, generator=stream)
    maps = resize(cells[:, None].to(picture.device), (picture.shape[2], picture.shape[3]))[:, 0]
    found = [deletion_and_insertion(probe, picture, heatmap, read) for heatmap in maps]
    return {f"random_{name}": sum(x[name] for x in found) / len(found) for name in found[0]}


def randomized(net: Network, seed: int) -> Network:
    """Adebayo et al. 2018: a copy that knows nothing. Shuffling keeps each layer's scale."""
    module, stream = copy.deepcopy(net.module), torch.Generator().manual_seed(seed)
    for weight in module.parameters():
        if weight.ndim > 1:
            order = torch.randperm(weight.numel(), generator=stream).to(weight.device)
            weight.data = weight.detach().flatten()[order].view(weight.shape)
    return replace(net, module=module)


def rank_correlation(first: Tensor, second: Tensor) -> float | None:
    """Spearman's, with ties sharing their rank. None if a map is constant."""

    def ranks(values: Tensor) -> Tensor:
        _, which, counts = values.flatten().unique(return_inverse=True, return_counts=True)
        return (counts.cumsum(0) - counts / 2)[which]

    if not all(x.isfinite().all() and x.min() < x.max() for x in (first, second)):
        return None
    return float(torch.stack([ranks(first), ranks(second)]).corrcoef()[0, 1])
